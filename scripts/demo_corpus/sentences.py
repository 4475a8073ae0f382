"""Easy English sentences from a small grammar, for the demo voices to read."""

import random

PEOPLE = (
    "my brother, her mother, our teacher, the baker, a young doctor, his uncle, the farmer, your friend, the pilot, "
    "a tall woman, my cousin, the driver, their daughter, a quiet boy, the captain, our manager, the painter, "
    "a police officer, my father, the nurse, his partner, a famous writer, the fisherman, her husband, the judge"
)
DEEDS = (
    "found, carried, painted, bought, dropped, moved, cleaned, borrowed, opened, noticed, repaired, pushed, sold, "
    "washed, brought, photographed, forgot, measured, lifted, wrapped, chose, delivered, examined, kept, showed us"
)
OWNERS = "the, my, your, his, her, our, this, that, another, every"
KINDS = (
    "small, heavy, yellow, broken, wooden, beautiful, purple, famous, empty, modern, plastic, round, cheap, silver, "
    "shiny, narrow, useful, brown, enormous, simple, smooth, dirty, valuable, green, strange, perfect, thin, soft"
)
THINGS = (
    "basket, bicycle, table, window, camera, bottle, picture, jacket, machine, pillow, mirror, umbrella, piano, map, "
    "ladder, suitcase, blanket, telephone, bucket, chair, envelope, hammer, guitar, carpet, lamp, book, boat, spoon"
)
PLACES = (
    "near the river, behind the school, beside the market, under the bridge, outside the museum, inside the station, "
    "by the harvest field, across the street, beyond the village, near our garden, behind his office, at home, "
    "inside my kitchen, beside the library, outside their shop, by the beach, near the airport, below the tower"
)
TIMES = (
    "this morning, last week, before breakfast, after lunch, on Monday, every summer, during the storm, last night, "
    "before the meeting, after the movie, on Friday evening, last winter, a moment ago, yesterday, in November"
)
REASONS = (
    "because it was raining, while we were sleeping, and everyone was happy, but nobody seemed to mind, "
    "and then went home, before the bus arrived, while the music played, and we all laughed, "
    "because the shop was closed, when the phone rang, although it was late, and waved goodbye"
)
SHAPES = (
    (PEOPLE, DEEDS, OWNERS, KINDS, THINGS, TIMES),
    (PEOPLE, DEEDS, OWNERS, KINDS, THINGS, PLACES, TIMES),
    (TIMES, PEOPLE, DEEDS, OWNERS, KINDS, THINGS, PLACES),
    (PEOPLE, DEEDS, OWNERS, KINDS, THINGS, REASONS),
    (TIMES, PEOPLE, DEEDS, OWNERS, THINGS, REASONS),
    (PEOPLE, DEEDS, OWNERS, KINDS, THINGS, PLACES, REASONS),
)


def sentence(rng: random.Random) -> str:
    text = " ".join(rng.choice(phrases.split(", ")) for phrases in rng.choice(SHAPES))
    return f"{text[0].upper()}{text[1:]}."
