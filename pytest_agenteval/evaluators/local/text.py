"""Parsing English text into sentences, words and figures. A figure is a number or an alphanumeric id."""

import re
import unicodedata
from collections.abc import Iterator

_SENTENCE_END = re.compile(
    r"(?<![\s.(][A-Za-z]\.)(?<!^[A-Za-z]\.)(?<!\b(?:Mr|Ms|Dr|St|Jr|Sr|Mt|No|vs)\.)(?<!\b(?:Mrs|Inc|Ltd)\.)"
    r"(?<=[.!?])(?<!\d\.(?= \d)) (?=\S)"
)
_LIST_MARKER = re.compile(r"^(?:[-*+•>] |\d{1,2}[.)] (?=\D))+")
_STOP_WORDS = frozenset(
    """a an the this that these those it its is are was were be been being am has have had do does did of in
    on at to for from by with as and i me my we our us you your he his him she her they their them there s
    which who also""".split()  # noqa: SIM905
)
_WORDS_BELOW_20 = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
_TENS_WORDS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_NUMBER_WORDS = frozendict(
    zip([*_WORDS_BELOW_20, *_TENS_WORDS], [*range(20), *range(20, 100, 10)], strict=True)
)
_ORDINALS = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"]
_MULTIPLIERS = frozendict(hundred=100, thousand=10**3, k=10**3, million=10**6, billion=10**9)
_NUMBER = re.compile(r"(?:(?<![^\s(])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")
_DIGIT_WORD = "|".join(_WORDS_BELOW_20[1:10])
_TENS_WORD = "|".join(_TENS_WORDS)
_TO_99 = rf"(?:(?:{_TENS_WORD})[- ](?:{_DIGIT_WORD})|{'|'.join(_NUMBER_WORDS)})\b"
_TO_999 = rf"{_TO_99}(?: hundred\b(?: (?:and )?{_TO_99})?)?"
_SPELLED_NUMBER = re.compile(rf"\b{_TO_999}(?: thousand\b(?: (?:and )?{_TO_999})?)?")
_ALPHANUMERIC_ID = re.compile(r"\b(?=[a-z]+_?\d|\d+[a-z]+\d)[a-z\d_]{4,}\b")
_MAX_QUESTION_CHARACTERS = 240
_QUESTION_WORD = re.compile(
    r"(?i)\b(?:who|whose|what|which|when|where|why|how)\b|^(?:is|are|was|do|does|did|can)\b"
)
# A float cannot represent every longer number exactly.
_MAX_FLOAT_DIGITS = 15


def split_sentences(text: str) -> list[str]:
    """Split Markdown into plain sentences, counting each list item and each table row as a sentence."""
    return [sentence for line in _iter_plain_lines(text) for sentence in _SENTENCE_END.split(line)]


def _iter_plain_lines(text: str) -> Iterator[str]:
    """Yield the non-empty lines without Markdown syntax. A table row becomes `column: cell, ...`."""
    column_names: list[str] = []
    lines = [" ".join(line.split()) for line in unicodedata.normalize("NFKC", text).splitlines()]
    for raw_line, next_line in zip(lines, [*lines[1:], ""], strict=False):
        line = re.sub(r"\*\*|`+", "", raw_line.replace("’", "'"))
        line = _LIST_MARKER.sub("", line)
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        is_table_header = "|" in line and "|" in next_line and re.fullmatch(r"[|: -]+", next_line)
        if is_table_header:
            column_names = cells
        elif not line:
            column_names = []
        elif not re.search(r"[^\W_]", line):
            continue
        elif len(cells) == len(column_names):
            yield ", ".join(f"{name}: {cell}" for name, cell in zip(column_names, cells, strict=True))
        else:
            yield re.sub(r"^#+ (.*?):?$", r"\1:", line)


def extract_question(message: str) -> str:
    """Return the last question in the user's `message`, or "" if there is none.

    A short answer such as "Monday" has meaning only with its question. The user's statements and commands
    are excluded, because the model would attribute them to the reply.
    """
    questions = [
        sentence
        for sentence in split_sentences(message)
        if sentence.endswith("?") or _QUESTION_WORD.search(sentence)
    ]
    if not questions:
        return ""
    return questions[-1][-_MAX_QUESTION_CHARACTERS:].rstrip(".!?") + "?"


def _tokenize(text: str) -> list[str]:
    """Return the numbers and words of `text`, case-folded and without accents."""
    decomposed = unicodedata.normalize("NFKD", text.casefold())
    unaccented = "".join(character for character in decomposed if not unicodedata.combining(character))
    return re.findall(rf"{_NUMBER.pattern}|[^\W\d_]+", unaccented)


def extract_words(text: str) -> set[str]:
    """Return the content words of `text`, without case, accents or a plural "s", and numbers as digits."""
    return {_normalize_token(token) for token in _tokenize(text) if token not in _STOP_WORDS}


def compute_missing_fraction(expected_words: set[str], actual_words: set[str]) -> float:
    """Return the fraction of `expected_words` that are not in `actual_words`, or 0 if none is expected."""
    return len(expected_words - actual_words) / max(len(expected_words), 1)


def _normalize_token(token: str) -> str:
    """Return the canonical form: "1,200.50" becomes "1200.5", "ten" "10", and "cats" "cat"."""
    if token[-1].isdigit():
        integer_part, _, fraction = token.replace(",", "").partition(".")
        return f"{integer_part.lstrip('0') or 0}.{fraction.rstrip('0')}".rstrip(".")
    if token in _NUMBER_WORDS:
        return str(_NUMBER_WORDS[token])
    return token.removesuffix("s") if len(token) > 3 else token


def convert_numbers_to_digits(text: str) -> str:
    """Return `text` case-folded, with spelled numbers such as "forty-five" replaced by digits."""
    return _SPELLED_NUMBER.sub(lambda match: _convert_spelled_number(match[0]), text.casefold())


def _convert_spelled_number(spelled: str) -> str:
    """Return `spelled` in digits. "one" and "zero" are unchanged, because they may mean "a" and "no"."""
    if spelled in ("zero", "one"):
        return spelled
    thousands = 0
    remainder = 0
    for word in re.split("[- ]", spelled):
        if word == "thousand":
            thousands = remainder
            remainder = 0
        elif word == "hundred":
            remainder *= 100
        else:
            remainder += _NUMBER_WORDS.get(word, 0)
    return str(thousands * 1000 + remainder)


def extract_ids(text: str) -> set[str]:
    """Return the case-folded ids that mix letters and digits, such as HAT170."""
    return set(_ALPHANUMERIC_ID.findall(text.casefold()))


def extract_figures(text: str) -> set[str]:
    """Return the numbers and ids in `text`, for exact comparison: the model confuses $40 with $400."""
    without_ids = _ALPHANUMERIC_ID.sub(" ", text.casefold())
    without_zero_minutes = re.sub(r"(?<=\d):00\b", "", without_ids)
    return extract_ids(text) | {_normalize_token(number) for number in _NUMBER.findall(without_zero_minutes)}


def extract_figure_variants(text: str) -> set[str]:
    """Return the figures of `text` and their equivalents: spelled, in millions, or in 12/24-hour time."""
    tokens = _tokenize(text)
    variants = extract_figures(text)
    variants |= {_normalize_token(token) for token in tokens if token[-1].isdigit() or token in _NUMBER_WORDS}
    variants |= {str(rank) for rank, word in enumerate(_ORDINALS, start=1) if word in tokens}
    variants.update(_iter_compound_numbers(tokens))
    large_numbers = [
        number for number in variants if number.isdecimal() and 6 < len(number) <= _MAX_FLOAT_DIGITS
    ]
    for number in large_numbers:
        unit = 10**9 if len(number) > 9 else 10**6
        variants.add(_normalize_token(f"{int(number) / unit:.9f}"))
    clock_hours = re.findall(r"(?<![\d:])([0-2]\d):[0-5]\d", text)
    variants |= {str(int(hour) % 12 or 12) for hour in clock_hours}
    pm_hours = re.findall(r"(?<![\d:])(\d\d?)(?::[0-5]\d)? ?p\.?m\b", text, re.I)
    variants |= {str(int(hour) % 12 + 12) for hour in pm_hours}
    return variants


def _iter_compound_numbers(tokens: list[str]) -> Iterator[str]:
    """Yield the value of each two-token number, such as "2.5 million" or "forty two"."""
    for number, next_token in zip(map(_normalize_token, tokens), tokens[1:], strict=False):
        if not number[0].isdigit() or len(number) > _MAX_FLOAT_DIGITS:
            continue
        if next_token in _MULTIPLIERS:
            yield _normalize_token(f"{float(number) * _MULTIPLIERS[next_token]:f}")
        elif number.endswith("0") and _NUMBER_WORDS.get(next_token, 10) < 10:
            yield _normalize_token(f"{float(number) + _NUMBER_WORDS[next_token]:f}")
