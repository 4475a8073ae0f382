"""Which AudioSet classes may serve as events or noise. Hive and FSD50K both use its names."""

import re

from realssa.corpora.corpus import VOICE_ROLES, Role


def _any_of(names: str) -> re.Pattern[str]:
    return re.compile(rf"\b({names.replace(', ', '|')})\b", re.IGNORECASE)


_SPEECH = _any_of(
    "speech, speaking, conversation, narration, monologue, babbling, whispering, chatter, shout, yell, bellow, "
    "battle cry, children shouting, children playing, television, radio"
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
    "flamenco, afrobeat, ska, punk rock"
)


def label_fault(label: str, role: Role) -> str:
    """Why a sound of this class cannot serve `role`, or "". Speech is neither noise nor event; music may be noise."""
    name = label.replace("_", " ")
    if role not in VOICE_ROLES and _SPEECH.search(name):
        return "is speech"
    return "is music" if role == "events" and _MUSIC.search(name) else ""
