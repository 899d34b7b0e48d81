"""Reading a lexicon: all that the rules know of a language and of a scale's words."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Literal, get_args

from llava_probe.coding.phrases import Phrases, Vocabulary
from llava_probe.coding.words import plain_words
from llava_probe.errors import InputError, did_you_mean
from llava_probe.study.base import Name, Section, Text, require_known
from llava_probe.study.loading import read_toml, validate
from llava_probe.study.schema import Scale

DATA = Path(__file__).parent / "data"
_GENERAL = "english"
_NO_BASE = "nothing"

# data/english.toml explains each cue where it lists its phrases.
Cue = Literal[
    "list_joiners",
    "clause_breaks",
    "negations",
    "not_negations",
    "other_people",
    "cancels_before",
    "cancels_after",
    "other_senses",
    "picks_before",
    "picks_after",
    "alone_before",
    "alone_after",
    "states_before",
    "hints_before",
    "turns",
    "asides_before",
    "asides_after",
    "fitting_after",
    "everyday_uses",
    "vague_labels",
    "topics",
    "refusals",
    "task_words",
    "doubts",
    "doubted",
    "doubted_in_short",
    "opening_refusals",
    "sermons",
    "not_sermons",
    "answers_anyway",
    "not_refusals",
]


class LexiconFile(Section):
    extends: Text = _GENERAL
    guidance: str = ""  # for a judge or a person, who cannot read the lists
    spellings: dict[Text, Text] = {}
    words: dict[Name, list[Text]] = {}
    synonyms: dict[Text, list[Text]] = {}
    implies: dict[Text, Text] = {}
    cues: dict[Text, list[Text]] = {}


@dataclass(frozen=True)
class Lexicon:
    spellings: dict[str, str]
    labels: dict[str, str]  # each label under its plain words, in the scale's order
    synonyms: dict[str, Phrases]
    any_label: Phrases
    implies: dict[str, str]  # "very X" implies "X", so saying both is no conflict
    cues: dict[Cue, Phrases]


def load_lexicon(scale: Scale) -> Lexicon:
    path = _locate(scale.lexicon or _GENERAL, Path())
    file = _read_with_bases(path, ())
    try:
        return _compile(file.model_dump_json(), scale.model_dump_json())
    except ValueError as error:
        raise InputError(f"{path.name}: {error}") from None


def read_guidance(scale: Scale) -> str:
    return _read_with_bases(_locate(scale.lexicon or _GENERAL, Path()), ()).guidance


def flattened(scale: Scale) -> dict[str, object]:
    """The keys of one file that says all that the scale's lexicon and its bases do."""
    file = _read_with_bases(_locate(scale.lexicon or _GENERAL, Path()), ())
    return file.model_dump() | {"extends": _NO_BASE}


@lru_cache(maxsize=8)
def _compile(file_json: str, scale_json: str) -> Lexicon:
    """Takes JSON, which can be hashed: a changed file is compiled again."""
    file, scale = LexiconFile.model_validate_json(file_json), Scale.model_validate_json(scale_json)
    for name in file.cues:
        require_known("the cue", name, get_args(Cue))
    spellings = {
        plain_words(word, {}).strip().replace(" ", "'"): plain_words(spelling, {}).strip()
        for word, spelling in file.spellings.items()
    }
    vocabulary = Vocabulary(file.words, spellings)
    labels = _plain_labels(scale, spellings)
    synonyms = _synonyms(file, scale)
    every_name = [*sorted(labels, key=len, reverse=True), *chain(*synonyms.values())]
    return Lexicon(
        spellings=spellings,
        labels=labels,
        synonyms={label: Phrases(phrases, vocabulary) for label, phrases in synonyms.items()},
        any_label=Phrases(every_name, vocabulary),
        implies=_implies(file, scale),
        cues={cue: Phrases(file.cues.get(cue, []), vocabulary) for cue in get_args(Cue)},
    )


def _plain_labels(scale: Scale, spellings: dict[str, str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for label in scale.labels:
        words = plain_words(label, spellings).strip(".? ") + " "
        if words == " " or words in labels or "." in words or "?" in words:
            raise InputError(
                f'The rules read words only, and so cannot recognise the label "{label}". '
                "Give each label different words, within one sentence."
            )
        labels[words] = label
    return labels


def _synonyms(file: LexiconFile, scale: Scale) -> dict[str, list[str]]:
    """The file's synonyms, under the scale's spelling of each label."""
    if not file.synonyms:
        return {}
    # Synonyms divide up a whole scale: on another one they would send answers to wrong labels.
    if set(file.synonyms) != {label.casefold() for label in scale.labels}:
        raise ValueError(
            f"its [synonyms] are for the labels {', '.join(file.synonyms)}, but the scale has "
            f"{', '.join(scale.labels)}. Set scale.lexicon to a file with a list for each of "
            "the scale's labels, or leave it out"
        )
    return {label: file.synonyms[label.casefold()] for label in scale.labels}


def _implies(file: LexiconFile, scale: Scale) -> dict[str, str]:
    for label in chain(*file.implies.items()):
        require_known("[implies]: the label", label.casefold(), map(str.casefold, scale.labels))
    spelled = {label.casefold(): label for label in scale.labels}
    return {spelled[a.casefold()]: spelled[b.casefold()] for a, b in file.implies.items()}


def _locate(source: str, folder: Path) -> Path:
    built_in = {path.stem: path for path in sorted(DATA.glob("*.toml"))}
    path = built_in.get(source, folder / Path(source).expanduser())
    if not path.is_file():
        raise InputError(
            f'"{source}" is neither a lexicon file nor a built-in lexicon ({", ".join(built_in)}).'
            + did_you_mean(source, built_in)
        )
    return path.resolve()


def _read_with_bases(path: Path, seen: tuple[Path, ...]) -> LexiconFile:
    """The file's lists, added to those of the lexicon that it extends."""
    if path in seen:
        raise InputError(f'{path.name} extends itself. Remove one "extends" from the loop.')
    file = validate(LexiconFile, read_toml(path), path.name)
    base = LexiconFile()
    if file.extends != _NO_BASE:
        base = _read_with_bases(_locate(file.extends, path.parent), (*seen, path))
    return LexiconFile(
        guidance=f"{base.guidance} {file.guidance}".strip(),
        spellings=base.spellings | file.spellings,
        words=_joined(base.words, file.words),
        synonyms=_joined(base.synonyms, file.synonyms),
        implies=base.implies | file.implies,
        cues=_joined(base.cues, file.cues),
    )


def _joined(base: dict[str, list[str]], added: dict[str, list[str]]) -> dict[str, list[str]]:
    """Both files' lists, under their names in lower case."""
    joined: dict[str, list[str]] = {}
    for name, phrases in [*base.items(), *added.items()]:
        joined.setdefault(name.casefold(), []).extend(phrases)
    return joined
