"""The detectors for `Check.PII` and masking. Keys are concatenated so that secret scanners ignore them."""

import json
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stdnum import luhn

from pytest_agenteval.model.base import truncate_text
from pytest_agenteval.privacy.credentials import collect_secrets, create_credential_masker, is_secret_name
from pytest_agenteval.privacy.personal import find_personal_data, mask_personal_data

KEY_BODY = "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8cF0hJ2lM4"
KEYS = [
    "AKIA" + "ABCDEFGH12345678",
    *(
        prefix + KEY_BODY
        for prefix in ("sk-", "sk-ant-api03-", "sk-proj-", "ghp_", "hf_", "sk_live_", "AIza")
    ),
    *(prefix + KEY_BODY for prefix in ("github_pat_", "glpat-", "xoxb-1234-", "ABSK" + KEY_BODY)),
    f"eyJ{KEY_BODY}.eyJ{KEY_BODY}.{KEY_BODY}",
    "-----BEGIN RSA " + f"PRIVATE KEY-----\n{KEY_BODY}\n{KEY_BODY}==\n-----END RSA PRIVATE KEY-----",
]


@pytest.mark.parametrize("key", KEYS)
def test_keys_are_masked_in_prose_and_json(key):
    mask = create_credential_masker()
    assert mask(f"Use ({key}) now.") == "Use ([credential]) now."
    assert json.loads(mask(json.dumps(f"first\n{key}"))) == "first\n[credential]"


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("postgres://app:{}@db.example.com/shop", "s3cr@t"),
        ("redis://:{}@localhost:6379", "hunter"),
        ("Authorization: Bearer {}", "abcdefgh"),
        ("Send Bearer {}.", "abc123def456"),
        ("{{'Authorization': 'Basic {}'}}", "dXNlcjpwYXNz"),
        ("https://example.com/?api_key={}&page=2", "abc"),
        ("Server=db;Pwd={};Port=1", "swordfish"),
        ("DB_PASSWORD={} DB_PORT=5432", "swordfish"),
        ('PASSWORD = "{}"', "two words"),
        ('{{"password": "{}", "user": "kim"}}', 'a \\" quote'),
        ('"{{\\"client_secret\\": \\"{}\\"}}"', "swordfish"),
        ("aws_secret_access_key = {}", f"{KEY_BODY}/+ab"),
        ("GITHUB_TOKEN={}", KEY_BODY),
        ("Your password is {}.", "Tr0ub4dor&3"),
        ("Your password has been reset to `{}`.", "swordfish"),
        ("**Password:** {}", "hunter22"),
        ("password: {}", "$ecret99"),
        ("password={}", "my_dog_rex"),
        ("https://b.example.com/k?X-Amz-Signature={}", KEY_BODY),
        ("https://maps.example.com/v1?key={}", KEY_BODY),
        ("MAPS_KEY={} PORT=1", KEY_BODY),
        ("X-Shop-Key: {}", KEY_BODY),
        ('{{"Cookie": "{}"}}', "sessionid=abc; theme=dark"),
        ("Set-Cookie: {}", "id=abc"),
        ("It began {}", "-----BEGIN " + f"PRIVATE KEY-----\n{KEY_BODY}"),
    ],
)
def test_labelled_secrets_are_masked(text, secret):
    assert create_credential_masker()(text.format(secret)) == text.format("[credential]")


def test_overlapping_environment_secrets_are_masked(monkeypatch):
    monkeypatch.setenv("A_API_KEY", "plain words that")
    monkeypatch.setenv("B_TOKEN", "words that overlap")
    assert create_credential_masker()("<plain words that overlap>") == "<[credential]>"


def test_ambiguous_variable_is_masked_only_with_key_like_value(monkeypatch):
    monkeypatch.setenv("DB_PASS", "hunter2x")
    monkeypatch.setenv("MAPS_KEY", KEY_BODY)
    monkeypatch.setenv("SORT_KEY", "creation_date")
    masked_text = create_credential_masker()(f"-phunter2x {KEY_BODY} creation_date")
    assert masked_text == "-p[credential] [credential] creation_date"


def test_values_under_secret_names_are_masked_elsewhere():
    arguments = {
        "password": "orange",
        "headers": {"Cookie": "id=abc123def456", "X-Shop-Key": KEY_BODY, "Idempotency-Key": "order-12345"},
        "cookie": "oatmeal",
        "sort_key": "price-2024",
    }
    mask = create_credential_masker(collect_secrets([arguments]))
    assert mask(f'got "orange", abc123def456, {KEY_BODY}') == 'got "[credential]", [credential], [credential]'
    ordinary_text = 'An orange, "oatmeal", price-2024 and order-12345.'
    assert mask(ordinary_text) == ordinary_text


@given(st.integers(4, 80))
def test_truncated_credential_is_fully_masked(limit):
    assert "aB3" not in truncate_text(f"The value is ghp_{KEY_BODY}, {'and more ' * 9}", limit)


def test_is_secret_name_matches_only_credential_fields():
    assert all(map(is_secret_name, ["password", "apiKey", "client_secret", "Authorization", "access_token"]))
    assert not any(map(is_secret_name, ["input_tokens", "next_page_token", "key", "password_hint"]))


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("email", "Write to '{}'.", "o'neil+shop@mail.example.co.uk"),
        ("email", "_{}_", "josé@example.com"),
        ("email", "邮箱是{}。", "li@example.com"),
        ("email", '"a\\n{}"', "nora@example.com"),
        ("phone", "It is {}.", "(415) 555-0132"),
        ("phone", "It is {}.", "415\u2011555\u20110132"),
        ("phone", "It is {}.", "415 555 0132"),
        ("phone", "It is {}.", "+44 20 7946 0958"),
        ("phone", "It is {}.", "020 7946 0958"),
        ("phone", "Phone-{}", "415-555-0132"),
        ("phone", '{{"phone": "{}"}}', "4155550132"),
        ("phone", "Her phone number is {}.", "4155550132"),
        ("card", "It is {}.", "4111111111111111"),
        ("card", "{} 123", "4111 1111 1111 1111"),
        ("card", "In 2024 {}", "5555 5555 5555 4444"),
        ("card", "{}", "3782-822463-10005"),
        ("card", "{}", "４１１１１１１１１１１１１１１１"),
        ("card", "The card on that account is {}", "4111111111111111"),
        ("iban", "{} is his", "DE89 3704 0044 0532 0130 00"),
        ("iban", "{} FROM", "BE68 5390 0754 7034"),
        ("iban", "{}", "gb82west12345698765432"),
        ("ssn", "It is {}.", "123-45-6789"),
        ("ssn", "SSN: {}", "123456789"),
        ("ip", "他的地址是{}已登录", "203.0.113.77"),
        ("ip", "アドレスは{}です", "2001:db8::7a1"),
        ("ip", "адрес{}да", "203.0.113.77"),
        ("card", "البطاقة{}هنا", "٤" + "١" * 15),
        ("iban", "계좌는{}입니다", "DE89370400440532013000"),
        ("ssn", "号码是{}谢谢", "123-45-6789"),
        ("phone", "电话是{}请拨打", "+1 202 555 0143"),
        ("ip", "From {}:8080.", "10.1.2.3"),
        ("ip", "From [{}].", "2001:db8::8a2e:370:7334"),
    ],
)
def test_personal_data_is_masked_with_its_kind(kind, text, value):
    assert mask_personal_data(text.format(value)) == text.format(f"[{kind}]")


@pytest.mark.parametrize(
    "text",
    [
        "call_abc123XYZ toolu_01A09q90qw90lq917835lq9 task-1234567890123456789012 risk-assessment-2024-final",
        "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-v1:0",
        "Order 112-3456789-1234567, order #415-555-0132 and tracking number 4111111111111111.",
        "Call us on 2024-05-20 at 14:30, between 0900-1700, or on 20.05.2024.",
        "The phone costs $1299999.00, or 1 200 000 yen; that is +1234567.89.",
        "Flight HAT170 leaves at 06:00:00 and is paid with credit_card_4421486.",
        "Version 1.2.3.4 listens on 127.0.0.1 and 0.0.0.0, mask 255.255.255.0, see a[1::2] and std::vec.",
        "Clone git@example.com:a/b, load logo@2x.png and install left-pad@1.3.0.",
        "Card 4111 1111 1111 1112 fails its check, as does DE00 3704 0044 0532 0130 00.",
        "The card was added at 1716200000005.",
        "Reset your password: click the link. The password is incorrect. A password is 8-character text.",
        'api_key="YOUR_API_KEY" password=<password> password=**** token=${TOKEN} "password": null',
        'max_tokens=4096 "input_tokens": 123456789012 "next_page_token": "abc123abc123abc123"',
        "The bearer of this letter needs Authorization: Bearer <token>.",
        "http://localhost:8080/users/@me",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert mask_personal_data(text) == text


@given(st.uuids(), st.binary(min_size=8, max_size=32), st.datetimes())
def test_ids_and_timestamps_are_unchanged(identifier, digest, time):
    text = (
        f"{identifier} {uuid.UUID(int=identifier.int).hex} id={digest.hex()} at {time.isoformat()} or {time}"
    )
    assert mask_personal_data(text) == text


@given(st.from_regex(r"4[0-9]{14}", fullmatch=True), st.sampled_from(["", " ", "-", "\u00a0"]))
def test_visa_number_is_masked_with_any_separator(prefix, separator):
    number = prefix + luhn.calc_check_digit(prefix)
    grouped_number = separator.join(number[offset : offset + 4] for offset in (0, 4, 8, 12))
    assert mask_personal_data(f"It is {grouped_number}.") == "It is [card]."


FRAGMENTS = [
    *"0159 .-+()@:/\\\"'=\n_٣²İ\ud800",
    "password",
    "Bearer ",
    "call ",
    "GB82",
    "020 ",
    "a.com",
    "://",
]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join))
def test_findings_are_sorted_and_within_bounds(text):
    offsets = [offset for finding in find_personal_data(text) for offset in finding[1:]]
    assert [0, *offsets, len(text)] == sorted([0, *offsets, len(text)])
