"""Find personal data and secrets in text and by field name."""

import re
from collections.abc import Iterator
from functools import lru_cache

lazy import phonenumbers

Span = tuple[int, int, str]
"""Start, end and kind."""

# Characters that stand for ASCII ones, such as full-width digits.
_FULL_WIDTH = {0xFF10 + n: str(n) for n in range(10)} | {0xFF0B: "+", 0xFF0D: "-", 0xFF20: "@"}
_LOOK_ALIKES = _FULL_WIDTH | dict.fromkeys([0xA0, 0x2009, 0x202F, 0x3000], " ")
_LOOK_ALIKES |= dict.fromkeys(range(0x2010, 0x2016), "-") | {0xFF08: "(", 0xFF09: ")"}
_HAS_LOOK_ALIKE = re.compile(f"[{''.join(map(chr, _LOOK_ALIKES))}]")
_FOLD = bytes.maketrans(b"123456789", b"000000000")
_UNREMARKABLE = b"abcdefghijklmnopqrstuvwxyz ,.\n"
_SHORTEST_VALUE = 6

# `\b` would miss a number that touches Chinese text, so the edges are spelt out.
_START, _END = r"(?<![A-Za-z0-9])", r"(?![A-Za-z0-9])"

_EMAIL = re.compile(
    r"(?<![A-Za-z0-9._%+\-À-ɏ])(?!git@)[A-Za-z0-9._+\-À-ɏ](?:[A-Za-z0-9._+'\-À-ɏ]|%(?!40)){0,127}+"
    r"(?:@|%40)(?:[A-Za-z0-9\-À-ɏ]{1,63}+\.){1,8}(?!(?:png|jpe?g|gif|svg|webp)\b)[A-Za-z]{2,24}"
    r"|[^\W\x00-ɏ]{1,8}+@(?:[\w\-]{1,63}+\.){1,8}(?:[A-Za-z]{2,24}|\w{2})"
)
_KEY_MARK = re.compile("[-_AJ]")
_KEY_HINTS = ("sk-", "glpat-", "xox", "AKIA", "ASIA", "AIza", "eyJ", "-----BEGIN")
_UNDERSCORED_KEY_HINT = re.compile("_(?:(?<=hf_)|(?<=gh[posur]_|sec_|pat_|ive_|est_))")
_KEY = re.compile(
    r"(?<![A-Za-z0-9_\-])(?:"
    r"(?:sk-|[sr]k_live_|[sr]k_test_|whsec_|gh[posur]_|github_pat_|glpat-|xox[abeprs]-|AIza)"
    r"[A-Za-z0-9_\-]{12,}+|hf_[A-Za-z0-9]{30,}+|A[KS]IA[A-Z0-9]{16}"
    r"|eyJ[A-Za-z0-9_\-]{8,}+\.[A-Za-z0-9_\-]{2,}+\.[A-Za-z0-9_\-]*+"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*+(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?)"
)
_LABEL_WORDS = tuple(
    re.findall(r"\S+", "passw pwd secret token key bearer basic :// cookie curl 密码")
)
# What looks generated rather than written: it holds a digit, or is long.
_RANDOM = r"(?= [^\s(\"']{0,64}[0-9] | [\w+/=\-]{20} ) (?! [0-9]{1,6} (?![\w]) )"
_BARE = (
    r"(?! (?:none|null|true|false|str|undefined)\b | [\w.]{1,64}+[(\[] ) [^\s\"'\\,;&}<，。]{4,}+"
)
_IS = r"""\\?["']? [ ]{0,3} [:=：>] [ ]{0,3}"""
_LABELLED_SECRET = re.compile(
    rf"""(?ix)
    (?: (?: pass(?:word|wd) | pwd | secret | token | (?:api|access|private)[ _-]?key | 密码 )
        {_IS} \\?["'] (?P<quoted> [^"'\\\n]{{4,512}}+ )
      | (?: pass(?:word|wd) | pwd | 密码 ) {_IS} (?P<password> {_BARE} )
      | (?: secret | token | (?:api|access|account|secret|private)[ _-]?key ) {_IS}
        (?P<key> {_RANDOM} {_BARE} )
      | (?: (?: password | token | api[ ]key ) (?:[ ]is)? [ ] | 密码[是为]? )
        (?P<spoken> (?=[!-~]{{0,64}}[0-9]) [!#-&(-+\--\[^-~]{{6,}}+ )
      | (?: bearer | authorization:[ ]basic ) [ ] (?P<header> {_RANDOM} [a-z0-9._~+/=\-]{{12,}}+ )
      | cookie: [ ] (?P<cookie> [\w.\-]{{1,64}}+= [^\n"']{{1,4096}}+ )
      | ://[^\s/:@]{{0,64}}+: (?![0-9]+/) (?P<url> [^\s]{{1,128}} ) @
      | curl [ ] [^\n]{{0,200}}? (?:-u|--user) [ ] [^\s:]{{1,64}}+: (?P<curl> \S{{1,128}}+ ) )"""
)
_LABELLED_CODE = re.compile(
    r"(?i)\b(?:(?:cvv|cvc|pin)(?: code)?(?: is)?[ :=]{1,3}(?P<secret>[0-9]{3,6})"
    r"|passport(?: number| no\.?)?(?: is)?[ :=#]{1,3}(?P<id>[a-z]{0,2}[0-9]{6,9}))(?![0-9a-z])"
)
_QUOTED_FIELD = re.compile(
    r"""(["'])([\w \-]{2,40}+)\1 ?: ?(["'])((?:(?!\3)[^\\\n]|\\.){1,512}+)\3"""
)

_DIGIT_RUN = re.compile(r"(?:\+|%2[Bb])?\(?[0-9](?:[ ().\-]{0,2}[0-9]){6,}+[Xx]?")
_CHINESE_ID = re.compile(
    rf"{_START}[1-8][0-9]{{5}} ?(?:19|20)[0-9]{{2}}(?:0[1-9]|1[0-2])[0-3][0-9]"
    rf" ?[0-9]{{3}}[0-9Xx]{_END}"
)
_SSN = re.compile(rf"{_START}(?<![0-9]-)[0-9]{{3}}([ -])[0-9]{{2}}\1[0-9]{{4}}{_END}(?!-[0-9])")
_CARD = re.compile(
    rf"{_START}(?<![0-9]\.)(?=([2-6][0-9]{{12,18}}|[2-6][0-9]{{3}}([ .-]|  )"
    rf"(?:[0-9]{{6}}\2[0-9]{{4,5}}|[0-9]{{4}}\2[0-9]{{4}}\2[0-9]{{4}}(\2[0-9]{{3}})?)){_END})"
)
_IBAN = re.compile(
    rf"{_START}(?:[A-Z]{{2}}[0-9]{{2}}(?: ?[A-Z0-9]{{4}}){{2,7}}"
    rf"|[a-z]{{2}}[0-9]{{2}} ?[a-z0-9]{{4}}(?: ?[0-9]{{4}}){{2,6}})(?: ?[0-9]{{1,3}})?{_END}"
)
_INTERNATIONAL = re.compile(
    r"(?<![0-9])(?:\+|%2[Bb]|00(?=[0-9]{1,3} ))([1-9](?:[ ().\-]{0,2}[0-9]){6,16})"
)
_CHINESE_MOBILE = re.compile(
    rf"{_START}(?<![0-9]\.)(?:(?:00)?86[ -]?)?1[3-9][0-9][ -]?[0-9]{{4}}[ -]?[0-9]{{4}}"
    rf"{_END}(?!\.[0-9])"
)
_CHINESE_LANDLINE = re.compile(
    rf"{_START}(?:\(0[1-9][0-9]{{1,2}}\) ?|0[1-9][0-9]{{1,2}}[ -])"
    rf"[2-9][0-9]{{2,3}}[ -]?[0-9]{{4}}{_END}"
)
_US_PHONE = re.compile(
    rf"{_START}(?<![0-9]-)(?:1[ .-]?)?(?:\([2-9][0-9]{{2}}\)[ -]?|[2-9][0-9]{{2}}[ .-])"
    rf"[0-9]{{3}}[ .-][0-9]{{4}}{_END}(?!-[0-9])"
)
_ANY_NUMBER = re.compile(rf"{_START}\(?[0-9](?:[ ()\-]{{0,2}}[0-9]){{6,18}}{_END}")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{2}-[0-9]{2}-[0-9]{4}")

_ORDER_LABEL = re.compile(
    r"(?i)(?:(?:order|invoice|tracking|ticket|item|product|sku|amount|total|price|transaction)s?"
    r"[ _]?(?:ids?|number|no\.?|is|of)?|\bord|\binv|订单|单号|金额)(?:编?号码?)?[是为]?(?: is)?"
    r"""[ :：#=\-"'\[]{0,5}$|[$¥€£#] ?$"""
)
_LABELS = re.compile(
    r"(?i)(?:(?P<phone>phone|\bcall|\btel\b|mobile|\bcell|\btext\b|\bsms|\breach|\bcontact|whatsapp"
    r"|\bfax|\bdial|\bmy number|电话|手机|致电)|(?P<id>\bssn|social security|national id|身份证)"
    r"|(?P<card>card number|card no|卡号|银行卡))"
    r"(?:[^0-9A-Za-z\n]|number|no|num|is|at|on|me|us|him|her|them|back|to|my|was|s|d|ed){0,12}$"
)

_FIELDS = {
    "address": r"(?<!ip_)(?<!mac_)(?<!email_)addr(?:ess)?(?:es)?(?:_?(?:line)?_?[0-9])?"
    r"|street(?:_?[0-9])?|zip(?:_?code)?|post(?:al)?_?code|.*(?:地址|住址)",
    "phone": r"(?:tele|cell|mobile)?phones?(?:_?(?:number|no))?|mobile(?:_number)?|tel"
    r"|.*(?:电话|手机号?)",
    "id": r"ssn|social_security(?:_number)?|national_id|id_card(?:_number|_no)?"
    r"|passport(?:_number|_no)?|身份证号?",
    "card": r"card_?(?:number|no)|iban|cvv|cvc|.*卡号",
    "secret": r"passw(?:or)?d|pwd|secret|(?:api|access|secret|private)_?key|authorization|cookie"
    r"|(?<!page_)(?<!next_)token|密码",
}
_FIELD = re.compile("|".join(f"(?:.*_)?(?P<{kind}>{names})" for kind, names in _FIELDS.items()))


def field_name(key: str) -> str:
    return re.sub(r"[ \-]|(?<=[a-z])(?=[A-Z])", "_", key).lower()


@lru_cache(maxsize=4096)
def field_kind(key: str) -> str | None:
    """The kind of personal data that a field of this name holds, whatever its value."""
    found = None
    if len(key) <= 64 and not (name := field_name(key)).startswith(("is_", "has_")):
        found = _FIELD.fullmatch(name)
    return found.lastgroup if found else None


def find(text: str, label: str = "") -> list[Span]:
    """Spans of personal data, possibly overlapping. `label` names the field that holds the text."""
    if len(text) < _SHORTEST_VALUE:
        return []
    if not text.isascii() and _HAS_LOOK_ALIKE.search(text):
        text = text.translate(_LOOK_ALIKES)
    # Every rule needs a telltale mark, and one pass over the bytes finds them all.
    marks = text.encode().translate(_FOLD, _UNREMARKABLE)
    return list(_find_by_marks(text, marks.decode(), label)) if marks else []


def _find_by_marks(text: str, marks: str, label: str) -> Iterator[Span]:
    if _KEY_MARK.search(marks) and (
        any(hint in text for hint in _KEY_HINTS) or _UNDERSCORED_KEY_HINT.search(text)
    ):
        yield from ((*found.span(), "secret") for found in _KEY.finditer(text))
    lowered = text.lower()
    for word in _LABEL_WORDS:
        if word in lowered:
            for found in _LABELLED_SECRET.finditer(text):
                yield (*found.span(found.lastgroup or 0), "secret")
            break
    if "@" in marks or "%00" in marks:
        yield from ((*found.span(), "email") for found in _EMAIL.finditer(text))
    if "':" in marks or '":' in marks:
        for found in _QUOTED_FIELD.finditer(text):
            if kind := field_kind(found[2]):
                yield (*found.span(4), kind)
    if "000" in marks and any(word in lowered for word in ("cv", "pin", "passport")):
        for found in _LABELLED_CODE.finditer(text):
            yield (*found.span(found.lastgroup or 0), found.lastgroup or "secret")
    if marks.count("0") >= 7:
        for run in _DIGIT_RUN.finditer(text):
            yield from _find_numbers(text, run.start(), run.end() + 2, label)
        yield from ((*found.span(), "card") for found in _IBAN.finditer(text) if _is_iban(found[0]))


def _find_numbers(text: str, start: int, end: int, label: str) -> Iterator[Span]:
    def before(position: int) -> str:
        return text[max(position - 40, 0) : position] if position else f"{label} "

    for found in _INTERNATIONAL.finditer(text, start, end):
        if length := _phone_length(f"+{found[1]}"):
            yield found.start(), found.start(1) + length - 1, "phone"
    for span in _shaped_numbers(text, start, end):
        if not _ORDER_LABEL.search(before(span[0])):
            yield span
    # Bare digits could be any id, so only the words before them can tell.
    found_number = _ANY_NUMBER.search(text, start, end)
    if found_number and not _DATE.match(found_number[0]):
        words = before(found_number.start())
        if (labelled := _LABELS.search(words)) and not _ORDER_LABEL.search(words):
            yield (*found_number.span(), labelled.lastgroup or "phone")


def _shaped_numbers(text: str, start: int, end: int) -> Iterator[Span]:
    for pattern, kind in (
        (_CHINESE_ID, "id"),
        (_SSN, "id"),
        (_CHINESE_MOBILE, "phone"),
        (_CHINESE_LANDLINE, "phone"),
        (_US_PHONE, "phone"),
    ):
        yield from ((*found.span(), kind) for found in pattern.finditer(text, start, end))
    for found in _CARD.finditer(text, start, end):
        # Three more digits may be the card's own or its security code.
        for number in (found[1], found[1].removesuffix(found[3] or "")):
            if _passes_luhn(number):
                yield found.start(), found.start() + len(number), "card"
                break


@lru_cache(maxsize=4096)
def _phone_length(candidate: str) -> int:
    """How much of `candidate` is a phone number: the digits after it may be something else."""
    ends = [group.end() for group in re.finditer("[0-9]+", candidate)][::-1]
    if re.fullmatch(r"\+[0-9]+\.[0-9]{1,2}", candidate):
        return 0
    for accepts in (phonenumbers.is_valid_number, phonenumbers.is_possible_number):
        for end in ends:
            try:
                if accepts(phonenumbers.parse(candidate[:end])):
                    return end
            except phonenumbers.NumberParseException:
                continue
    return 0


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _is_iban(candidate: str) -> bool:
    compact = candidate.replace(" ", "")
    return int("".join(str(int(char, 36)) for char in compact[4:] + compact[:4])) % 97 == 1
