"""Which AudioSet classes may serve as events, noise or music. Hive and FSD50K both use its names."""

import re

from realssa.corpora.corpus import VOICE_ROLES, Role


def _any_of(names: str) -> re.Pattern[str]:
    return re.compile(rf"\b({names.replace(', ', '|')})\b", re.IGNORECASE)


_SPEECH = _any_of(
    "speech, speaking, conversation, narration, monologue, babbling, whispering, chatter, shout, yell, bellow, "
    "babble, battle cry, children shouting, children playing, television, radio"
)
_MUSIC = _any_of(
    "music, musical, song, singing, choir, yodeling, chant, mantra, rapping, humming, beatboxing, a capella, lullaby, "
    "opera, orchestra, instrument, guitar, banjo, sitar, mandolin, zither, ukulele, strum, piano, organ, synthesizer, "
    "sampler, harpsichord, clavinet, mellotron, percussion, drum, drums, rimshot, timpani, tabla, cymbal, hi-hat, wood"
    " block, tambourine, maraca, gong, tubular bells, marimba, xylophone, glockenspiel, vibraphone, steelpan, french "
    "horn, trumpet, trombone, tuba, cornet, bugle, string section, violin, fiddle, viola, pizzicato, cello, bass, "
    "flute, saxophone, clarinet, oboe, bassoon, harp, harmonica, accordion, bagpipes, didgeridoo, shofar, theremin, "
    "erhu, guzheng, pipa, suona, congas, performance technique, jazz, blues, rock and roll, progressive rock, "
    "psychedelic rock, heavy metal, grunge, reggae, country, bluegrass, funk, disco, techno, dubstep, electronica, "
    "flamenco, afrobeat, ska, punk rock, cumbia, kuduro, kwaito, dub, electro, oldschool jungle, uk garage, hip hop, "
    "melody, chord, harmony, beat, bassline, loop, drone"
)
_ANIMAL_SONG = re.compile(r"(bird|whale) ?songs?", re.IGNORECASE)
_VOICE = _any_of("human voice")
_WORDLESS = _any_of("laughter, giggle, snicker, chuckle, crying, screaming, sigh, groan, grunt, yawn, wail, whimper")


def label_fault(label: str, role: Role) -> str:
    """Why a sound of these classes cannot serve `role`, or "". Speech is neither noise nor event; music may be noise.

    A human voice counts as speech, unless a further class says that it has no words.

    >>> [label_fault(each, "events") for each in ("Bird song", "Melody", "Human_voice", "Laughter,Human_voice")]
    ['', 'is music', 'is speech', '']
    """
    name = _ANIMAL_SONG.sub("", label.replace("_", " "))
    is_music = _MUSIC.search(name)
    is_speech = _SPEECH.search(name) or (_VOICE.search(name) and not (is_music or _WORDLESS.search(name)))
    if is_speech and role not in VOICE_ROLES:
        return "is speech"
    if is_music and role == "events":
        return "is music"
    return "is not music" if role == "music" and not is_music else ""
