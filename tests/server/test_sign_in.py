"""Single sign-on, against a real provider."""

import contextlib
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from joserfc import jwk

from openbox_governance.approvals import Approvals, NotQualified
from openbox_governance.audit import verify
from openbox_governance.cli.oidc import unfilled_groups
from openbox_governance.engine import replicas
from openbox_governance.oidc import fetching
from openbox_governance.oidc.tokens import read_keys
from openbox_governance.policy.loading import load_policy
from openbox_governance.server import failed_sign_ins
from openbox_governance.server.console.sign_in import ATTEMPT_SECONDS
from openbox_governance.store import keys, records, sessions
from tests.authoring.recording import command
from tests.identity_provider import IdentityProvider, csrf_of, vote
from tests.serving import tool_start, until

MARIA, OMAR, LI, AUDREY = (f"{name}@example.com" for name in ("maria", "omar", "li", "audrey"))
ROLES = ("staff=approver", "cn=audit,ou=groups=auditor")
on_sqlite = pytest.mark.only_on("sqlite", "it is checked above the store")


def policy(finance=(), **approvers):
    rule = {"id": "pay", "tool": "pay", "verdict": "require_approval", "approvers": approvers}
    ask = {"id": "ask", "tool": "ask", "verdict": "require_approval"}
    return {"groups": {"finance": list(finance), "legal": []}, "rules": [ask, *([rule] if approvers else [])]}


@pytest.fixture(scope="module")
def running():
    with IdentityProvider() as provider:
        provider.add(MARIA, ["Staff", "Finance", "legal"])
        provider.add(OMAR, ["staff", "finance"])
        provider.add(LI, ["staff"])
        provider.add(AUDREY, ["cn=audit,ou=groups", "finance"])
        yield provider, provider.options(*ROLES)


@pytest.fixture
def provider(running):
    yield running[0]
    running[0].changes.clear()


@pytest.fixture
def with_sign_in(serving, running):
    return lambda rules=None, **options: serving(rules or policy(), **running[1], **options)


@pytest.fixture
def client_of(provider):
    """A client with its own cookies, which has signed in if it is given a name."""
    with contextlib.ExitStack() as stack:

        def make(served, name=None, **options):
            client = stack.enter_context(httpx.Client(base_url=served.url, trust_env=False, verify=False, **options))
            assert name is None or provider.sign_in(client, name).status_code == 200
            return client

        yield make


@pytest.fixture(scope="module")
def rsa():
    return [jwk.RSAKey.generate_key(2048, {"kid": name}) for name in ("first", "second")]


def ask(served, run_id="run", tool="pay", requester="nobody"):
    verdict = served.evaluate(tool_start(tool, {}, run_id, metadata={"context": {"requester": requester}})).json()
    waiting = [each["id"] for each in served.get("/api/v1/approvals").json() if each["run_id"] == run_id]
    return waiting[0] if waiting else verdict["verdict"]


def linked_key(served, name, person):
    with served.store.write() as tx:
        return keys.create(tx, name, "approver", person)[1]


def votes_in_record(served, request_id, run_id="run"):
    with served.store.read() as tx:
        return [each.body for each in records.of_approval(tx, run_id, request_id) if each.body["by"]]


def is_in(client):
    return client.get("/runs").status_code == 200


def assert_refused(client, reply, why, status=401):
    assert (reply.status_code, is_in(client)) == (status, False), why
    assert why in reply.text


def test_two_people_sign_in_on_two_replicas_and_approve_by_the_groups_of_the_provider(
    with_sign_in, provider, client_of
):
    rules = policy(**{"from": "finance", "count": 2})
    first = with_sign_in(rules)
    request, maria = ask(first), client_of(first)
    callback = provider.authorize(maria, MARIA)
    second = with_sign_in(rules, public_url=first.url)
    assert maria.get(second.url + callback).status_code == 200
    assert f"{MARIA} (approver)" in maria.get("/runs").text
    assert "needs someone from finance" in vote(client_of(first, LI), request).text
    assert vote(client_of(first, AUDREY), request).status_code == 403
    assert [vote(maria, request).status_code for _ in range(2)] == [303, 409]
    assert first.poll("run", "call").json()["action"] == "require_approval"
    assert vote(client_of(first, OMAR), request).status_code == 303
    assert second.poll("run", "call", first.key["agent"]).json()["action"] == "allow"
    assert [(v["by"], v["via"], v["groups"], v["provider_groups"]) for v in votes_in_record(first, request)] == [
        (MARIA, "sign-in", ["finance"], ["staff", "finance", "legal"]),
        (OMAR, "sign-in", ["finance"], ["staff", "finance"]),
    ]
    assert verify(first.store).ok


@on_sqlite
def test_a_token_that_is_not_exactly_right_lets_nobody_in(with_sign_in, provider, client_of, rsa, monkeypatch):
    monkeypatch.setattr(failed_sign_ins, "MOST_FAILURES", 100)
    served, (key, other), now = with_sign_in(), rsa, int(time.time())
    client = client_of(served)
    for why, changes in [
        ("another issuer", {"iss": "https://elsewhere.example"}),
        ("another issuer", {"iss": None}),
        ("another audience", {"aud": "other"}),
        ("another audience", {"aud": ["console", "other"]}),
        ("another client", {"azp": "other"}),
        ("has expired", {"exp": now - 120}),
        ("is not valid", {"exp": None}),
        ("is not valid", {"iat": now + 3600}),
        ("is not valid", {"nbf": now + 3600}),
        ("nonce", {"nonce": "another"}),
        ("nonce", {"nonce": None}),
        ("no subject", {"sub": None}),
        ("signature", {"header": {"alg": "none"}}),
        ("signature", {"header": {"alg": "RS256", "kid": other.kid}, "published": other}),
        ("signature", {"published": other}),
        ("not verified", {"email_verified": False}),
        ("not verified", {"email_verified": "false"}),
        ("no usable email", {"email": "key:approver@example.com"}),
        ("no usable email", {"email": "maria@stra\u00dfe.example"}),
        ("no group", {"groups": ["finance", "\u017ftaff"]}),
    ]:
        provider.sign_with(key, **changes)
        assert_refused(client, provider.sign_in(client, MARIA), why)
    for secret in (provider.secret, key.as_dict(private=False)["n"]):
        provider.sign_with(jwk.OctKey.import_key(secret), {"alg": "HS256", "kid": key.kid}, published=key)
        assert_refused(client, provider.sign_in(client, MARIA), "signature")
    provider.sign_with(key)
    assert provider.sign_in(client, MARIA).status_code == 200 and is_in(client)


@on_sqlite
def test_a_new_signing_key_works_at_once_and_a_withdrawn_one_does_not(with_sign_in, provider, client_of, rsa):
    served, (old, new) = with_sign_in(), rsa
    for key in (old, new):
        provider.sign_with(key)
        assert is_in(client_of(served, MARIA))
    provider.sign_with(old, published=new)
    assert_refused(client := client_of(served), provider.sign_in(client, MARIA), "signature")


def test_a_key_for_encryption_or_a_shared_one_is_not_taken_for_signatures(rsa):
    signing, other = (key.as_dict(private=False) for key in rsa)
    published = [other | {"use": "enc"}, jwk.OctKey.generate_key().as_dict(), signing]
    assert [key.kid for key in read_keys({"keys": published})] == [signing["kid"]]


@on_sqlite
def test_what_the_token_leaves_out_comes_from_the_user_info_of_the_same_person(with_sign_in, provider, client_of, rsa):
    served = with_sign_in()
    provider.sign_with(rsa[0], email=None, email_verified=None, groups=None)
    assert MARIA in client_of(served, MARIA).get("/runs").text
    # The word that an address is verified is not taken for another address.
    provider.sign_with(rsa[0], email=OMAR, email_verified=None)
    assert MARIA in client_of(served, MARIA).get("/runs").text
    client = client_of(served)
    provider.changes["/userinfo"] = lambda claims: claims | {"sub": OMAR}
    assert_refused(client, provider.sign_in(client, MARIA), "someone else")
    for half in ({"email": MARIA}, {"email_verified": True}):
        provider.changes["/userinfo"] = lambda _, half=half: {"sub": MARIA} | half
        assert_refused(client, provider.sign_in(client, MARIA), "not verified")


@on_sqlite
def test_a_callback_works_only_in_its_own_browser_with_its_own_code_and_in_time(
    with_sign_in, provider, client_of, jump
):
    served = with_sign_in()
    maria, omar = client_of(served), client_of(served)
    hers, his = httpx.URL(provider.authorize(maria, MARIA)), httpx.URL(provider.authorize(omar, OMAR))
    assert_refused(omar, omar.get(hers), "not started in this browser")
    for state in (his.params["state"][:8] + "0" * 24, "", "\u00e9;\n"):
        assert_refused(omar, omar.get(his.copy_set_param("state", state)), "not started in this browser")
    assert_refused(omar, omar.get(his.copy_set_param("code", hers.params["code"])), "invalid_grant")
    for name, value, why in [("iss", "https://other.example", "another issuer"), ("error", "Call us", "no error code")]:
        assert_refused(omar, omar.get(httpx.URL(provider.authorize(omar, OMAR)).copy_set_param(name, value)), why)
    cookie = "; ".join(f"{name}={value}" for name, value in maria.cookies.items())
    jump(ATTEMPT_SECONDS + 5)
    assert_refused(maria, maria.get(hers, headers={"cookie": cookie}), "took too long")


def test_a_callback_cannot_be_replayed_even_if_the_provider_takes_its_code_twice(with_sign_in, provider, client_of):
    served = with_sign_in()
    maria, copy = client_of(served), client_of(served)
    at_provider = maria.get("/sign-in/start").headers["location"]
    callback = provider.http.post(at_provider, data={"sub": MARIA}).headers["location"]
    cookie = {"cookie": "; ".join(f"{name}={value}" for name, value in maria.cookies.items())}
    issued = []
    provider.changes["/oauth2/token"] = lambda reply: issued.append(reply) or reply
    assert maria.get(callback).status_code == 200
    assert_refused(copy, copy.get(callback, headers=cookie), "invalid_grant")
    session = {"cookie": f"openbox_session={maria.cookies['openbox_session']}"}
    maria.post("/sign-out", data={"csrf": csrf_of(maria)})
    assert copy.get("/runs", headers=session).status_code == 401
    # A fresh code for the same challenge, answered with the first tokens.
    again = provider.http.post(httpx.URL(at_provider).copy_set_param("nonce", str(time.time())), data={"sub": MARIA})
    provider.changes["/oauth2/token"] = lambda _: issued[0]
    assert_refused(copy, copy.get(again.headers["location"], headers=cookie), "already been used")


@on_sqlite
def test_a_session_ends_with_its_role_its_issuer_or_its_time(serving, with_sign_in, provider, client_of, jump):
    served = with_sign_in()
    session = {"cookie": f"openbox_session={client_of(served, MARIA).cookies['openbox_session']}"}

    def page_at(server):
        return server.get("/runs", None, headers=session)

    assert "(auditor)" in page_at(serving(**provider.options("legal=auditor"))).text
    with IdentityProvider() as other:
        for options in (provider.options("others=approver"), other.options(*ROLES), {}):
            assert page_at(serving(**options)).status_code == 401
    assert page_at(served).status_code == 200
    jump(sessions.LIFE_SECONDS + 1)
    assert page_at(served).status_code == 401


@on_sqlite
def test_behind_a_proxy_the_public_address_is_used_and_cookies_are_secure(with_sign_in, provider, client_of):
    served = with_sign_in(public_url="https://console.example")
    assert 'href="https://console.example/sign-in/start?then=%2Fruns"' in served.get("/runs", None).text
    started = served.get("/sign-in/start", None, params={"then": "//elsewhere.example"})
    assert httpx.URL(started.headers["location"]).params["redirect_uri"] == "https://console.example/sign-in/callback"
    callback = httpx.URL(provider.http.post(started.headers["location"], data={"sub": MARIA}).headers["location"])
    cookie = {"cookie": started.headers["set-cookie"].partition(";")[0]}
    back = served.get(callback.raw_path.decode(), None, headers=cookie)
    assert 'content="0; url=/"' in back.text
    form = {"data": {"key": served.key["approver"]}, "headers": {"origin": "https://console.example"}}
    for reply in (started, back, served.post("/sign-in", None, **form)):
        assert {"Secure", "HttpOnly"} <= set(reply.headers.get_list("set-cookie")[0].split("; "))


@on_sqlite
def test_a_stuck_provider_stalls_no_verdict_and_is_given_up(with_sign_in, provider, client_of, monkeypatch, caplog):
    served, reached, release = with_sign_in(), [], threading.Event()
    clients = [client_of(served) for _ in range(5)]
    callbacks = [provider.authorize(client, MARIA) for client in clients]
    provider.changes["/oauth2/token"] = lambda reply: reached.append(1) or (release.wait(30) and reply)
    with ThreadPoolExecutor(4) as threads:
        try:
            waiting = [threads.submit(client.get, url) for client, url in zip(clients[1:], callbacks[1:], strict=True)]
            until(lambda: len(reached) == 4)
            assert served.evaluate(tool_start("read")).json()["verdict"] == "allow"
            assert served.post("/sign-in", None, data={"key": served.key["approver"]}).status_code == 303
            with monkeypatch.context() as patch:
                patch.setattr(fetching, "WAIT_SECONDS", 0.05)
                assert_refused(clients[0], clients[0].get(callbacks[0]), "not answering", 502)
            assert not any(each.done() for each in waiting)
        finally:
            release.set()
        assert [each.result().status_code for each in waiting] == [200] * 4
    assert "did not come within" in caplog.text and provider.secret not in caplog.text


@on_sqlite
def test_failed_sign_ins_are_limited_and_lock_nobody_out(with_sign_in, provider, client_of):
    served, most = with_sign_in(), failed_sign_ins.MOST_FAILURES

    def wrong(number, **request):
        if number % 2:
            return served.get("/sign-in/callback?state=a&code=b", None, **request)
        return served.post("/sign-in", None, data={"key": "wrong"}, **request)

    replies = [wrong(number) for number in range(most + 2)]
    assert [reply.status_code for reply in replies] == [401] * most + [429] * 2
    assert 0 < int(replies[-1].headers["retry-after"]) <= failed_sign_ins.WINDOW_SECONDS
    assert wrong(0, headers={"x-forwarded-for": "192.0.2.1"}).status_code == 401
    assert is_in(client_of(served, MARIA))
    assert served.evaluate(tool_start("read")).json()["verdict"] == "allow"
    assert served.post("/sign-in", None, data={"key": served.key["approver"]}).status_code == 303


def test_the_count_of_failures_is_bounded_and_starts_again(monkeypatch):
    clock, draw = [0.0], random.Random(1)
    monkeypatch.setattr(failed_sign_ins, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    monkeypatch.setattr(failed_sign_ins, "MOST_CLIENTS", 50)
    limit = failed_sign_ins.FailedSignIns()
    for _ in range(2000):
        limit.add(f"2001:db8:{draw.randrange(1, 2**16):x}::1")
        assert len(limit) <= 50
    one_network = [limit.add(f"2001:db8::{number:x}") for number in range(failed_sign_ins.MOST_FAILURES + 1)]
    assert one_network[-2:] == [None, 60]
    assert limit.turn_at_provider("2001:db8::") is not limit.turn_at_provider("192.0.2.1")
    clock[0] = 60
    assert (limit.add("2001:db8::1"), len(limit)) == (None, 1)


def test_ipv4_clients_of_an_ipv6_socket_are_counted_apart():
    limit = failed_sign_ins.FailedSignIns()
    for _ in range(failed_sign_ins.MOST_FAILURES):
        limit.add("::ffff:192.0.2.1")
    assert limit.add("::ffff:192.0.2.2") is None
    assert limit.add("192.0.2.1") is not None


@on_sqlite
def test_a_key_votes_only_as_its_person_and_its_name_passes_for_nobody(with_sign_in, client_of):
    served = with_sign_in(policy([MARIA, OMAR, f"key:{OMAR}"], **{"from": "finance", "count": 2}))
    request, impostor = ask(served), served.new_key(OMAR, "approver")
    for decision in ("approve", "reject"):
        refused = served.post(f"/api/v1/approvals/{request}/{decision}", impostor)
        assert refused.status_code == 403 and "--person" in refused.text
    console = client_of(served)
    console.post("/sign-in", data={"key": impostor})
    assert f"key:{OMAR} (approver)" in console.get("/runs").text
    assert vote(console, request).status_code == 403
    hers = linked_key(served, OMAR, MARIA.upper())
    assert served.post(f"/api/v1/approvals/{request}/approve", hers).json()["state"] == "pending"
    assert vote(client_of(served, MARIA), request).status_code == 409
    assert [(v["by"], v["via"], v["key"]) for v in votes_in_record(served, request)] == [
        (MARIA.upper(), "linked key", OMAR)
    ]
    # A rule that names no approvers takes any approver's key, and the record marks its name.
    anyones = ask(served, "other", "ask")
    served.post(f"/api/v1/approvals/{anyones}/approve", impostor)
    [decision] = served.get(f"/api/v1/approvals/{anyones}").json()["decisions"]
    assert (decision["by"], decision["via"]) == (f"key:{OMAR}", "unlinked key")
    assert served.post("/api/v1/freezes", impostor, json={"all": True}).json()["by"] == f"key:{OMAR}"


@on_sqlite
def test_whoever_asked_cannot_approve_by_sign_in_or_by_any_key(with_sign_in, client_of):
    served = with_sign_in(policy(**{"not": "context.requester"}))
    request = ask(served, requester=MARIA.title())
    assert "excludes" in vote(client_of(served, MARIA), request).text
    for key in (linked_key(served, "laptop", MARIA), served.new_key("maria", "approver")):
        assert served.post(f"/api/v1/approvals/{request}/approve", key).status_code == 403
    assert vote(client_of(served, LI), request).status_code == 303


@on_sqlite
def test_a_vote_by_a_keys_name_from_before_is_not_added_to_a_sign_in(serving, with_sign_in, client_of):
    before, after = serving(policy(count=2)), with_sign_in(policy(count=2))
    request = ask(before)
    before.post(f"/api/v1/approvals/{request}/approve", before.new_key("maria", "approver"))
    assert vote(client_of(after, MARIA), request).status_code == 303
    assert after.waiting()["rules"][0]["approved_by"] == [MARIA]
    assert vote(client_of(after, OMAR), request).status_code == 303
    assert after.poll("run", "call").json()["action"] == "allow"


@on_sqlite
def test_a_requester_is_excluded_however_their_name_is_written(with_sign_in, client_of):
    served = with_sign_in(policy(**{"not": "context.requester"}))
    maria, hers = client_of(served, MARIA), linked_key(served, "MRossi", MARIA)
    served.revoke(linked_key(served, "rossi", MARIA.upper()))
    for run, requester in enumerate(("Maria", "mrossi", "rossi", f"Maria Rossi <{MARIA}>", f"mailto:{MARIA}")):
        request = ask(served, str(run), requester=requester)
        assert "excludes" in vote(maria, request).text, requester
        assert served.post(f"/api/v1/approvals/{request}/approve", hers).status_code == 403, requester
    assert vote(maria, ask(served, requester="maria@other.example"), grant="rule-hour").status_code == 303
    # Nobody reads a call that a grant covers, so a grant needs an address to be sure of.
    assert [ask(served, name, requester=name) == "allow" for name in (OMAR, "maria", "u-1042")] == [True, False, False]
    assert "without a grant" in vote(maria, ask(served, "last", requester="u-1042"), grant="rule-hour").text


@on_sqlite
def test_an_excluded_address_also_excludes_the_names_of_its_owner(serving):
    served = serving(policy([MARIA, "maria", "omar"], **{"from": "finance", "not": "context.requester"}))
    Approvals(served.store).grant(by="maria", rule="pay", duration=60)
    request = ask(served, requester=MARIA)
    assert served.waiting()["rules"][0]["may_approve"] == ["omar"]
    for key in (served.new_key("maria", "approver"), linked_key(served, "omar", MARIA)):
        assert "excludes" in served.post(f"/api/v1/approvals/{request}/approve", key).text


@on_sqlite
def test_an_excluded_name_that_is_no_address_is_pointed_out(serving, with_sign_in, client_of, caplog):
    rules, said = policy(**{"not": "context.requester"}), "is not an email address"
    served = with_sign_in(rules)
    maria = client_of(served, MARIA)
    request = ask(served, "first", requester=OMAR)
    assert said not in maria.get("/").text
    assert vote(maria, request).status_code == 303 and said not in caplog.text
    request = ask(served, requester="u-1042")
    assert said in maria.get("/").text
    by_key = client_of(serving(rules))
    assert said not in by_key.post("/sign-in", data={"key": served.key["approver"]}, follow_redirects=True).text
    assert vote(maria, request).status_code == 303
    assert said in caplog.text and "u-1042" not in caplog.text


@on_sqlite
def test_a_name_is_never_added_to_an_address_and_its_giver_is_told(serving, with_sign_in, client_of):
    plain, served = serving(policy(count=2)), with_sign_in(policy(count=2))
    request, desk = ask(served), Approvals(served.store)
    desk.approve(request, by="mrossi")
    assert vote(client_of(served, MARIA), request).status_code == 303
    assert served.poll("run", "call").json()["action"] == "require_approval"
    with pytest.raises(NotQualified, match="could be the same person"):
        desk.approve(request, by="rossi")
    assert plain.post(f"/api/v1/approvals/{request}/approve", plain.new_key(LI, "approver")).status_code == 403
    assert desk.approve(request, by=OMAR) is None


@on_sqlite
def test_two_keys_of_one_person_count_once_without_single_sign_on_too(serving):
    served = serving(policy(count=2))
    path = f"/api/v1/approvals/{ask(served)}/approve"
    holders = (("laptop", MARIA), ("phone", MARIA.upper()), ("omar", OMAR))
    assert [served.post(path, linked_key(served, *each)).status_code for each in holders] == [200, 409, 200]
    assert served.poll("run", "call").json()["action"] == "allow"


@on_sqlite
def test_replicas_that_differ_in_single_sign_on_say_so(serving, with_sign_in, monkeypatch, caplog):
    monkeypatch.setattr(replicas, "ROLLOUT_SECONDS", -60)
    with_sign_in(), serving(policy())
    until(lambda: "for single sign-on" in caplog.text, 5)


def test_revoking_a_person_ends_their_sessions_and_keys_on_the_record(with_sign_in, client_of, store_address):
    served = with_sign_in()
    clients = [client_of(served, name) for name in (MARIA, MARIA, OMAR)]
    linked = [linked_key(served, "laptop", name) for name in (MARIA.upper(), OMAR)]

    def revoke(*words):
        return command("keys", "revoke", *words, "--store", store_address)

    assert [revoke(*words).status for words in ([], ["abc", "--person", MARIA], ["--person", "maria"])] == [2, 2, 2]
    assert "2 sessions and 1 key " in revoke("--person", f" {MARIA.title()}").out
    assert list(map(is_in, clients)) == [False, False, True]
    assert [served.get("/api/v1/approvals", key).status_code for key in linked] == [401, 200]
    assert revoke("--person", MARIA).status == 1
    rows = map(json.loads, command("audit", "export", "--store", store_address).out.splitlines())
    ended = [(row["name"], row["verdict"]) for row in rows if row["kind"] == "key"]
    assert ended == [("laptop", "revoked"), (MARIA, "signed out")]
    assert verify(served.store).ok


def test_votes_and_grants_are_checked_with_their_groups_as_the_call_starts(with_sign_in, client_of):
    finance, legal = (with_sign_in(policy(**{"from": group})) for group in ("finance", "legal"))
    maria, omar = client_of(finance, MARIA), client_of(finance, OMAR)
    assert [vote(who, ask(finance, run)).status_code for who, run in ((maria, "m"), (omar, "o"))] == [303, 303]
    assert [legal.poll(run, "call").json()["action"] for run in "mo"] == ["allow", "require_approval"]
    assert vote(omar, ask(finance, "a"), grant="rule-hour").status_code == 303
    assert ask(finance, "b") == "allow"
    assert ask(legal, "c") != "allow"
    # Her name alone brings no groups, and does not stand in for the grant that she gives once signed in.
    Approvals(finance.store).grant(by=MARIA, rule="pay", duration=7200)
    assert vote(client_of(legal, MARIA), ask(legal, "d"), grant="rule-hour").status_code == 303
    assert ask(legal, "e") == "allow"


@on_sqlite
def test_in_any_order_of_votes_it_takes_two_different_people_who_did_not_ask(with_sign_in, client_of):
    served, draw = with_sign_in(policy(count=2, **{"not": "context.requester"})), random.Random(18)
    people = (MARIA, OMAR, LI)
    # Each linked key is named after someone else, and each unlinked one after its would-be person.
    ways = [(name, client_of(served, name)) for name in people]
    ways += [(name, linked_key(served, people[at - 1], name.upper())) for at, name in enumerate(people)]
    ways += [(None, served.new_key(name, "approver")) for name in people]
    for run in map(str, range(12)):
        requester, counted = draw.choice(people), set()
        request = ask(served, run, requester=requester)
        while len(counted) < 2:
            assert served.poll(run, "call").json()["action"] == "require_approval"
            name, way = draw.choice(ways)
            reply = served.post(f"/api/v1/approvals/{request}/approve", way) if type(way) is str else vote(way, request)
            assert (reply.status_code < 400) == (name not in (None, requester, *counted))
            counted |= {name} - {None, requester}
        assert served.poll(run, "call").json()["action"] == "allow"


def test_a_group_left_for_the_provider_passes_lint_and_is_reported_by_a_server_without_one(tmp_path):
    rule = "{id: a, tool: pay, verdict: require_approval, approvers: {from: finance, count: 2}}"
    (tmp_path / "p.yaml").write_text(f"groups: {{finance: []}}\nrules: [{rule}]")
    assert command("policy", "lint", "p.yaml", "--strict").status == 0
    [warning] = unfilled_groups(load_policy("p.yaml"))
    assert "nobody is in the group finance" in warning


def test_keys_create_links_a_key_to_an_address():
    for role, person in (("approver", "maria"), ("approver", f"key:{MARIA}"), ("agent", MARIA)):
        refused = command("keys", "create", "laptop", "--role", role, "--person", person)
        assert refused.status == 2 and "--person" in refused.err
    assert command("keys", "create", "laptop", "--role", "approver", "--person", f" {MARIA}\r").status == 0
    assert f"laptop  (for {MARIA})" in command("keys", "list").out


@on_sqlite
def test_a_viewer_who_signs_in_sees_no_content_and_changes_nothing(serving, provider, client_of):
    served = serving(policy(), **provider.options("staff=viewer", "finance=auditor"))
    served.evaluate(tool_start("ask", {"iban": "DE-secret"}))
    request = served.waiting()["id"]
    viewer, also_auditor = client_of(served, LI), client_of(served, OMAR)
    for page in ("/", f"/requests/{request}", "/runs/timeline?id=run"):
        assert ["DE-secret" in each.get(page).raise_for_status().text for each in (viewer, also_auditor)] == [0, 1]
    assert vote(viewer, request).status_code == 403
