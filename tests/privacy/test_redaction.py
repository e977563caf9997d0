import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach.privacy.redactor import PSEUDONYM, PrivacySettings, Redactor
from agentreach.protocol.canonical import clean_text
from agentreach.protocol.messages import Message

PERSONAL = [
    "13812345678",
    "138 1234 5678",
    "138-1234-5678",
    "１３８１２３４５６７８",
    "+86 138 1234 5678",
    "+8613812345678",
    "010-62345678",
    "(415) 555-2671",
    "415-555-2671",
    "415.555.2671",
    "+1 415 555 2671",
    "+44 20 7946 0958",
    "+49 30 901820",
    "11010519491231002X",
    "078-05-1120",
    "4111111111111111",
    "4111 1111 1111 1111",
    "3782 822463 10005",
    "6212262201023557228",
    "GB82 WEST 1234 5698 7654 32",
    "gb82 west 1234 5698 7654 32",
    "4111.1111.1111.1111",
    "0044 20 7946 0958",
    "%2B12025550143",
    "first%40example.com",
    "first.last+tag@example.co.uk",
    "sk-proj-" + "a1B2" * 8,
    "ghp_" + "a1B2" * 9,
    "AKIA" + "IOSFODNN7EXAMPLE",
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl",
]
LEFT_ALONE = [
    "order 202405150001",
    "123456789012",
    "Order id: 4111111111111111",
    "订单号13812345678",
    "item 6086499569 and 4155552671",
    "#W2378156",
    "$1,234,567.89",
    "amount 13812345678.50",
    "+1234567.50",
    "2026-05-15 15:00:00",
    "call me on 2026-05-15",
    "1747321200000",
    "0.4111111111111111",
    "task-0123456789abcdefgh",
    "550e8400-e29b-41d4-a716-446655440000",
    "192.168.100.200",
    "input_tokens: 12345678",
    "I forgot my password yesterday",
    "The secret: always be kind",
    "the API call returned 12345678 rows",
    "token = lexer.next2()",
    "def f(token=None, password=None, max_token=4096):",
    "git@github.com and logo@2x.png",
    "INV-202-555-0143",
    "http://localhost:8080/a@b",
]


def vault(**settings):
    return Redactor(b"key", PrivacySettings(**settings)).vault()


@pytest.mark.parametrize("value", PERSONAL)
@pytest.mark.parametrize("frame", ["{}", "use {}.", "请用{}联系", '{{"x": "a\\n{}"}}', "({}), 12"])
def test_personal_values_become_pseudonyms_and_come_back(value, frame):
    own, text = vault(), frame.format(value)
    hidden = own.text(text)
    assert PSEUDONYM.sub("", hidden) == frame.format("")
    assert own.restore(hidden) == text
    assert vault().text(hidden) == hidden


@pytest.mark.parametrize("text", LEFT_ALONE)
def test_order_ids_amounts_and_dates_are_left_alone(text):
    assert vault().text(text) == text


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("my phone is 4155552671", "4155552671"),
        ("order 1042, call 020 7946 0958", "7946"),
        ("Authorization: Bearer abcDEF123456789xyz", "abcDEF"),
        ("failed with token=abc123def&x=1", "abc123def"),
        ("my password is hunter22", "hunter22"),
        ("<password>swordfish</password>", "swordfish"),
        ("Cookie: sessionid=abcdef; theme=dark", "abcdef"),
        ("curl -s -u bob:swordfish localhost", "swordfish"),
        ("AccountKey=c2VjcmV0c2VjcmV0c2VjcmV0==;", "c2VjcmV0"),
        ("postgres://u:p@ss/w0rd@db", "w0rd"),
        ('{"name": "password", "value": "swordfish"}', "swordfish"),
        ('[["Authorization", "Token swordfish"]]', "swordfish"),
        ("cvv 737 and PIN: 4821", "4821"),
        ("passport number E12345678", "12345678"),
        ("邮箱 张三@例子.中国", "张三"),
        ("postgresql://app:s3cr3t@db/shop", "s3cr3t"),
        ("KeyError: {'address': '12 Elm Street'}", "Elm"),
        ("13812345678 13987654321", "87654321"),
        ("4111 1111 1111 1111 123", "4111"),
        ('{"a": "13812345678", "a": 1}', "13812345678"),
        (json.dumps({"收货地址": "某路1号"}), "某路"),
        (json.dumps({"note": "电话13812345678"}), "13812345678"),
    ],
)
def test_context_gives_a_value_away(text, secret):
    hidden = vault().text(text)
    assert secret not in hidden
    assert PSEUDONYM.search(hidden)


def test_fields_are_hidden_by_name_and_then_in_prose():
    own = vault()
    record = {
        "shippingAddress": {"line1": "12 Elm Street", "city": "Springfield", "country": "US"},
        "phone": 5550100,
        "contact": 13812345678,
        "order_id": 13900001111,
        "amount": 12.5,
    }
    hidden = own.value(record)
    assert PSEUDONYM.sub("?", json.dumps(hidden)) == json.dumps(
        record
        | {"shippingAddress": {"line1": "?", "city": "?", "country": "US"}}
        | {"phone": "?", "contact": "?"}
    )
    assert "Elm" not in own.text("cannot deliver to 12 Elm Street")


def test_json_text_keeps_its_layout_and_precision():
    own, text = (
        vault(),
        '{\n "price": 1.10, "big": 0.123456789012345678901,"address": "1\\n\\"A\\""\n}',
    )
    assert PSEUDONYM.search(hidden := own.text(text))
    assert own.restore(hidden) == text


def test_a_mangled_pseudonym_is_still_restored():
    own = vault()
    hidden = own.text("13812345678")
    assert own.restore([hidden.upper(), hidden.strip("[]")]) == ["13812345678"] * 2


def test_reasoning_is_redacted_unless_it_is_signed():
    signed = {"thinking": "13812345678", "signature": "s"}
    data = {"a": {"reasoning_content": "13812345678"}, "b": [signed]}
    kept = vault().message(Message("assistant", provider_data=data)).provider_data
    assert PSEUDONYM.fullmatch(kept["a"]["reasoning_content"])
    assert kept["b"] == [signed]


def test_custom_rules():
    own = vault(patterns={"member": r"M-\d+"}, fields=["Nickname"], keep_fields=["zip"])
    hidden = own.value({"note": "M-42", "nickname": "Bee", "zip": "10001"})
    assert [value[:8] for value in hidden.values()] == ["[member:", "[private", "10001"]


def test_only_the_task_that_saw_a_value_can_restore_it():
    redactor = Redactor(b"key")
    hidden = redactor.vault().text("13812345678")
    assert redactor.vault().restore(hidden) == hidden
    assert Redactor(b"other key").vault().text("13812345678") != hidden


@given(st.sets(st.from_regex(r"1[3-9][0-9]{9}", fullmatch=True), min_size=2, max_size=20))
def test_different_numbers_never_share_a_pseudonym(numbers):
    hidden = {vault().text(number) for number in numbers}
    assert len(hidden) == len(numbers)
    assert all(map(PSEUDONYM.fullmatch, hidden))


PIECES = st.one_of(
    st.sampled_from(PERSONAL + LEFT_ALONE + ["password: ", "'phone': '", "'"]),
    st.text("0123456789 +-().@", max_size=12),
    st.text(max_size=6),
)


@given(st.lists(PIECES, max_size=6).map(" ".join))
def test_redacting_is_reversible_and_redacting_again_changes_nothing(text):
    text, own = "say " + text, vault()
    hidden = own.text(text)
    assert own.restore(hidden) == clean_text(text)
    assert own.text(hidden) == vault().text(hidden) == hidden
