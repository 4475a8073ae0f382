"use strict";
const FRAME_RATE = 25;

// A click on a heading sorts by that column, and a second click reverses. Empty cells stay last.
for (const button of document.querySelectorAll(".sortable th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const table = heading.closest("table");
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const numeric = heading.classList.contains("number");
    const key = (row) => {
      const cell = row.cells[heading.cellIndex];
      return (numeric ? cell.dataset.order : cell.textContent.trim()) ?? "";
    };
    const rows = [...table.tBodies[0].rows].sort((first, second) => {
      const [a, b] = [key(first), key(second)];
      if (a === "" || b === "") return (a === "") - (b === "");
      return sign * (numeric ? a - b : a.localeCompare(b, undefined, { numeric: true }));
    });
    table.tBodies[0].append(...rows);
  });
}

// One player sounds at a time, and leads the cursor and the mouth. A click on a spectrogram plays from there.
for (const track of document.querySelectorAll(".track")) {
  const audio = track.querySelector("audio");
  const spectrogram = track.querySelector(".spectrogram");
  const mouth = track.closest(".item").querySelector(".mouth");
  const follow = () => {
    spectrogram.querySelector("i").style.left = `${(100 * audio.currentTime) / audio.duration}%`;
    if (mouth) {
      const frames = Number(mouth.dataset.frames);
      const frame = Math.min(Math.floor(audio.currentTime * FRAME_RATE), frames - 1);
      mouth.classList.add("led");
      mouth.firstElementChild.style.transform = `translateY(${(-100 * frame) / frames}%)`;
    }
    if (!audio.paused) requestAnimationFrame(follow);
  };
  audio.addEventListener("seeked", () => audio.paused && follow());
  audio.addEventListener("play", () => {
    for (const other of document.querySelectorAll("audio")) if (other !== audio) other.pause();
    follow();
  });
  spectrogram.addEventListener("click", (event) => {
    const box = spectrogram.getBoundingClientRect();
    audio.currentTime = ((event.clientX - box.left) / box.width) * (audio.duration || 0);
    audio.play();
  });
}
