"""NoPII and NoSecrets on code, configuration and other countries' numbers. No value here opens anything."""

import json
import random
import string

import pytest

from remand import Guard, NoPII, NoSecrets, Rejected

SECRETS, PII = Guard(NoSecrets()), Guard(NoPII(regions=["US", "GB", "IL", "DE"]))
TOKEN = "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=32))


def pieces(guard, text):
    return [text[start:end] for start, end in guard.check(text).findings[0].spans]


@pytest.mark.parametrize("password", ["Plum7tree", "swordfish", "f1g$Tr33"])
@pytest.mark.parametrize(
    "frame",
    [
        "docker login -p {}",
        "docker login -u shop -p {} registry.shop.example",
        "Run `podman login quay.example -u shop -p '{}'`.",
        "helm registry login r.example \\\n  -u shop \\\n  -p {}",
        'az login -u shop -p="{}"',
        '["docker", "login", "-u", "shop", "-p", "{}"]',
        "echo {} | docker login -u shop --password-stdin",
        "mysql -u root -p{} shop",
        "docker exec db mysqldump -uroot -p'{}' shop",
        "sshpass -p {} ssh shop",
        "redis-cli -h cache -a {} ping",
        "sqlcmd -S db -U sa -P {}",
        "mongosh -u admin -p {}",
        "env:\n  - name: DB_PASSWORD\n    value: {}\n  - name: MODE\n    value: production",
        'env:\r\n- name: "DB_PASSWORD"\r\n  value: "{}"',
        "env:\n  - value: {}\n    name: DB_PASSWORD",
        "env: [{{name: DB_PASSWORD, value: {}}}]",
        '{{"env": [{{"name": "DB_PASSWORD", "value": "{}"}}]}}',
        'env {{\n  name  = "DB_PASSWORD"\n  value = "{}"\n}}',
        '{{"ParameterKey": "MasterPassword", "ParameterValue": "{}"}}',
        '<add key="DbPassword" value="{}" />',
    ],
)
def test_a_password_is_found_after_a_programs_option_and_in_an_entry(frame, password):
    text = frame.format(password)
    assert pieces(SECRETS, text) == [password]
    assert pieces(SECRETS, json.dumps({"command": text})) == [password]


def test_a_key_in_an_entry_is_found_and_is_not_streamed():
    manifest = f"env:\n  - name: SHOP_API_KEY\n    value: {TOKEN}\n"
    assert pieces(SECRETS, manifest) == [TOKEN]
    released = []
    with pytest.raises(Rejected):
        released.extend(SECRETS.stream(manifest))
    assert TOKEN[:8] not in "".join(released)


@pytest.mark.parametrize(
    "text",
    [
        "docker run -p 8080:8080 shop; mkdir -p build2/output; ssh -p 2222222 shop",
        "docker login -u shop && docker run -p 127.0.0.1:8080:80 shop",
        "docker login -u shop\nmkdir -p output2",
        'docker login -p "$REGISTRY_PASSWORD"; docker login -p <password>; docker login -p ${{ secrets.PW }}',
        "docker login -p YOUR_PASSWORD; echo $TOKEN | docker login --password-stdin",
        "mysql -u root -p shop_db2; mysql --port 3306 -P 330600",
        "- name: DB_PASSWORD\n  valueFrom:\n    secretKeyRef:\n      name: db-secret\n      key: password",
        "- name: DB_PASSWORD\n  value: $(FROM_VAULT)\n- name: DB_PASSWORD_FILE\n  value: /run/secrets/db1",
        "- name: DB_HOST\n  value: postgres15\n- name: DB_PASSWORD\n  value: {{ .Values.password }}",
        "user.password = hashedPassword2",
        "password = new_password1",
        "self.password = pwd123\nconst password = input2\nuser.password = digest256;",
        "connect(user=name, password=oldPass2)",
        "db.save({ email, password: hashedPassword2 })",
        'password: "required|min:8"',
        "'password' => 'required|string|min:8|max:64|confirmed',",
        'password: "min:12"',
        '"password": "string?"',
        "def sign(private_key: x25519.X25519PrivateKey, credentials: OAuth2ClientCredentials): ...",
        "sort(key=order, case_sensitive=False); encrypt(footer_key=DIRECT_KEY_128)",
        "NAMES = ['api_get', 'base64encode', 'token', 'unicode2native']",
        'if data.startswith("-----BEGIN OPENSSH PRIVATE KEY-----"): ...',
        "WORDS = (\n    'partition',\n    'password',\n    'log10_sum',\n    'v6frame',\n)",
        "from shop import AutoTokenizer, Fig2ForCausalLM; engine('mysql://scott:tiger@db/test')",
        'page = forgot ? "reset_password" : "signup"',
        "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\nbus://POLICY_NAME:SAS_KEY@NAMESPACE",
        f'SIGNING_KEY_SHA256 = "{"3ecc63922b7795eb" * 4}"',
    ],
)
def test_code_that_only_handles_secrets_passes(text):
    assert pieces(SECRETS, text) == []


@pytest.mark.parametrize(
    ("frame", "secret"),
    [
        ('user.password = "{}"', "hashedPassword2"),
        ("DB_PASSWORD={}", "hashedPassword2"),
        ("password: {}", "myPassword1"),
        ("password: {}", "mySecret123"),
        ("password = {}", "myPassword123"),
        ("db.password = {}", "hunter2"),
        ("spring.datasource.password={}", "myDog2"),
        ("The password is {}, as before.", "myDog2"),
        ("api_key = {}", TOKEN),
        ("token: {}", f"live_key_{TOKEN}"),
        ('headers.set("x-api-key", "{}")', TOKEN),
        ('password: "{}"', "Plum|tree:8"),
    ],
)
def test_a_value_that_only_resembles_code_is_still_found(frame, secret):
    assert pieces(SECRETS, frame.format(secret)) == [secret]


def test_random_keys_are_hardly_ever_taken_for_code():
    chance = random.Random(2)
    for alphabet in (string.ascii_letters + string.digits, "0123456789abcdef"):
        keys = ["".join(chance.choices(alphabet, k=24)) for _ in range(200)]
        found = [key for key in keys if pieces(SECRETS, f'api_key = "{key}"')]
        assert len(found) > 150
        assert sum(not pieces(SECRETS, f"api_key = {key}") for key in found) <= 1


@pytest.mark.parametrize(
    "text",
    [
        "Der Umsatz betrug 4.119.158.121 Euro.",
        "Rp 125.150.200.100, € 12.119.158.121 o 31.200.150.125 pesos. Total: 14.119.158.121",
        "Das Video hat 1.204.150.233 Aufrufe.",
        "0,4722479245414151",
        "Der Wert ist 3,4722479245414151; x;-12,4722479245414151;0,2125550134",
        "05.11.-27.12.",
        "Geöffnet 05.11.–27.12.2026, 02.-09.11.26, 03.04.-05.06. und 04/11-06/12.",
        "+@pytest.fixture\n-@functools.cache\n+@app.route('/')\n+@click.group",
        "systemctl restart worker@blue.service backup@home.timer app@blue.target",
        "Open icon@dark.png. Co-Authored-By: Bot <noreply@shop.com>",
        "Allow 10.0.0.0/8, 192.168.0.0/16, 2001:db8::/32, 224.0.0.1 and 169.254.10.20.",
        'ED448 = ObjectIdentifier("1.3.101.113")  # see the spec 21.2.2.126',
        "MESSAGE_LIMIT = 512 * 1024 * 1024; CALL_LIMIT = 80 * 1024**3",
        "y = 0.43 * a + 0.0626120363218102 * b + 1.5e+6141851451",
        "seeds = [3134027055, 4079264063]\nrng.seed(2247498425)\nsize=5037192806",
        "assert terms == [1, 4, 108, 27648, 4031078400000]",
        "SEEDS = [\n" + "    1181413113,\n" * 5 + "    2065821249,\n]",
        "assert checksum(data) > 0  # about 3655064932\nz-index: 2147483646; id 635554097106142143",
        "p = 239960000*x**2 + 4782399900*x + sqrt(5) + 315274080450",
        'check_call(["truncate", "-s", "5368709120"]); rng = default_rng(348932549825235)',
        "#define MAX_INT32 2147483647\n[MQTT-3.2.2.3] astro-ph/9905191, 1.622 393 6648 e-3",
        "id_tunnel = oid('1.3.6.1.5.5.7.3.6')  # https://shop.example/forms.html#h-17.13.4.1",
        "Numbers must reach 9007199254740991, and dates +32976-10-18 00:00:00.",
        "KexAlgorithms curve25519-sha256@libssh.org\nCiphers aes256-gcm@openssh.com",
        "0 2016-03-01  82.19\nPhys. Rev. E 73, 056101 (2006)",
    ],
)
def test_amounts_dates_and_code_are_no_personal_data(text):
    assert pieces(PII, text) == []


@pytest.mark.parametrize(
    ("frame", "value"),
    [
        ("Die Anfrage kam von der IP {}.", "4.119.158.121"),
        ("{} - - GET /", "4.119.158.121"),
        ("Blocked {}:443", "4.119.158.121"),
        ("Blocked {} today", "104.119.158.121"),
        ("inet {}/24", "192.168.1.20"),
        ("1,{}\n", "4722479245414151"),
        ("Row 3,{},12/29", "4722479245414151"),
        ("pay({})", "4722479245414151"),
        ("cards = [4111111111111112, {}]", "4722479245414151"),
        ("phone = {}", "2125550134"),
        ('send_sms(user, "{}")', "2125550134"),
        ('notify(to="{}")', "+44 20 7946 0958"),
        ("**Pat** is on {}, and **Lee** is away", "2125550134"),
        ("Pat ({})", "2125550134"),
        ('{{"pat": {}}}', "2125550134"),
        ("Tel. {}", "0511-2712345"),
        ("{}", "+1.2125550134"),
        ("{}", "pat@fruit.services"),
        ("{}", "pat@gmail.con"),
        ("{}", "pat@shop.corp"),
        ("Her email is {}", "pat@shop.frut"),
        ("{}", "1234+pat@users.noreply.github.com"),
    ],
)
def test_personal_data_that_only_resembles_them_is_still_found(frame, value):
    assert pieces(PII, frame.format(value)) == [value]
