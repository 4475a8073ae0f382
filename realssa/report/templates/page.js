"use strict";
const FRAME_RATE = 25;

// A click on a heading sorts by that column with the best first, and a second click reverses.
// Empty cells stay last.
for (const button of document.querySelectorAll(".sortable th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const table = heading.closest("table");
    const reversed = { ascending: "descending", descending: "ascending" };
    const direction = reversed[heading.getAttribute("aria-sort")] ?? heading.dataset.first;
    const sign = direction === "ascending" ? 1 : -1;
    for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", direction);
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
    measure();
  });
}

// The headings of a table that fits stick to the window. Those of a wider one stick to its card, which scrolls, so
// they are moved down by as much of the card as is above the window.
const cards = [...document.querySelectorAll(".scroll:has(table)")];
const placeHeadings = () => {
  for (const card of cards) {
    const above = card.classList.contains("fits") ? 0 : Math.max(0, -card.getBoundingClientRect().top - 1);
    card.style.setProperty("--above", `${Math.min(above, card.offsetHeight)}px`);
  }
};
const measure = () => {
  for (const card of cards) card.classList.toggle("fits", card.firstElementChild.offsetWidth <= card.clientWidth + 1);
  placeHeadings();
};
window.addEventListener("scroll", placeHeadings, { passive: true });
window.addEventListener("resize", measure);
measure();

// One player sounds at a time, and leads the cursor and the mouth, which is still otherwise.
// A click on a spectrogram plays from there.
for (const track of document.querySelectorAll(".track")) {
  const audio = track.querySelector("audio");
  const spectrogram = track.querySelector(".spectrogram");
  const mouth = track.closest(".item").querySelector(".mouth");
  const follow = () => {
    spectrogram.querySelector("i").style.left = `${(100 * audio.currentTime) / audio.duration}%`;
    if (mouth) {
      const frames = Number(mouth.dataset.frames);
      const frame = Math.min(Math.floor(audio.currentTime * FRAME_RATE), frames - 1);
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

// A list of models shows one part of the card that follows it.
for (const select of document.querySelectorAll(".choice select")) {
  const show = () => {
    for (const audio of document.querySelectorAll("audio")) audio.pause();
    const parts = [...select.parentElement.nextElementSibling.children];
    parts.forEach((part, at) => (part.hidden = at !== select.selectedIndex));
  };
  select.addEventListener("change", show);
  window.addEventListener("pageshow", show); // the browser may have restored an earlier choice
}

// Where the clipboard is closed to a page, the command is left selected.
for (const button of document.querySelectorAll(".command button")) {
  button.addEventListener("click", async () => {
    const command = button.previousElementSibling;
    getSelection().selectAllChildren(command);
    try {
      await navigator.clipboard.writeText(command.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}
