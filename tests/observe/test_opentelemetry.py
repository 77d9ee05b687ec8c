import asyncio
import contextlib
import sqlite3
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from openbox_governance import GovernanceBlockedError
from openbox_governance.runtimes import Reply


@pytest.fixture
def receiver():
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(int(self.path[1:]) if self.path[1:].isdigit() else 200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            spans.extend(span for one in sent.resource_spans for scope in one.scope_spans for span in scope.spans)
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", spans
        server.shutdown()


async def test_the_spans_reach_an_otlp_receiver_as_one_tree(build, fake_core, otel, receiver):
    url, spans = receiver
    # It exports as each span ends, so a hook that took its traffic for the tool's would add spans.
    otel.traces.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
    governance = build(agent_name="Support")
    async with httpx.AsyncClient(trust_env=False) as client:
        with otel.tracer.start_as_current_span("request"):
            async with governance.run_scope("Hi", model="m"):
                async with governance.model_call("Hi", model="m") as call:
                    call.reply = Reply("Hello", model="m-1", input_tokens=3, output_tokens=4)
                async with governance.activity("lookup"):
                    await client.get(url)
                    with contextlib.closing(sqlite3.connect(":memory:")) as db:
                        db.execute("SELECT 1")
    names = {span.span_id: span.name for span in spans}
    assert sorted((span.name, names.get(span.parent_span_id)) for span in spans) == [
        ("GET", "execute_tool lookup"),
        ("SELECT", "execute_tool lookup"),
        ("chat m", "invoke_agent Support"),
        ("execute_tool lookup", "invoke_agent Support"),
        ("invoke_agent Support", "request"),
        ("request", None),
    ]
    assert len({span.trace_id for span in spans}) == 1
    on_the_wire = {(span["trace_id"], span["span_id"]) for e in fake_core.find(hook=True) for span in e["spans"]}
    assert on_the_wire == {(span.trace_id.hex(), span.span_id.hex()) for span in spans if span.name.isupper()}
    used = {pair.key for span in spans for pair in span.attributes if pair.key.startswith("gen_ai.")}
    assert {"gen_ai.usage.input_tokens", "gen_ai.tool.name"} < used
    assert used <= {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}
    assert not used & {"gen_ai.input.messages", "gen_ai.tool.call.arguments"}


async def test_concurrent_runs_and_their_sub_agents_keep_their_own_trees(build, otel):
    governance = build()

    async def one(n):
        with otel.tracer.start_as_current_span(f"request {n}"), governance.context(agent_name=f"a{n}"):
            async with governance.activity(f"t{n}"):
                with otel.tracer.start_as_current_span(f"own {n}"), governance.context(agent_name=f"sub{n}"):
                    async with governance.run_scope():
                        await asyncio.sleep(0)

    await asyncio.gather(*map(one, range(10)))
    for n in range(10):
        line = [None, f"request {n}", f"invoke_agent a{n}", f"execute_tool t{n}", f"own {n}", f"invoke_agent sub{n}"]
        assert [otel.parents()[name] for name in line[1:]] == line[:-1]


async def test_a_streams_span_is_current_in_its_steps_and_never_for_its_reader(build, otel, caplog):
    async def chunks():
        for n in range(2):
            otel.tracer.start_span(f"chunk {n}").end()
            yield n

    call = await build().model_call("Hi").open()
    async for n in call.steps(chunks):
        otel.tracer.start_span(f"reader {n}").end()
    await asyncio.create_task(call.close())
    assert [otel.parents()[name] for name in ("chunk 0", "chunk 1", "reader 0")] == ["chat", "chat", None]
    assert "Failed to detach" not in caplog.text


async def test_a_generator_that_another_task_closes_ends_its_spans_quietly(build, otel, caplog):
    async def chunks():
        async with build().activity("pay"):
            yield

    stream = chunks()
    await asyncio.ensure_future(anext(stream))
    await stream.aclose()
    assert otel.span("execute_tool pay").attributes["openbox.status"] == "cancelled"
    assert "Failed to detach" not in caplog.text


def test_a_refusal_is_on_the_span_and_in_the_metrics(build, fake_core, otel):
    fake_core.on(tool="pay").block(policy_id="r1")
    with pytest.raises(GovernanceBlockedError), build().activity("pay"):
        pass
    span = otel.span("execute_tool pay")
    assert [span.attributes[name] for name in ("openbox.verdict", "openbox.rule_id")] == ["block", "r1"]
    assert (span.status.status_code, span.status.description, span.events) == (trace.StatusCode.ERROR, None, ())
    (point,) = otel.points("openbox.verdicts")
    assert (point.value, point.attributes["openbox.verdict"], point.attributes["openbox.rule_id"]) == (1, "block", "r1")


def test_an_outage_under_fail_open_is_marked_unchecked_and_counted(build, fake_core, otel):
    fake_core.on().down()
    governance = build(on_api_error="fail_open")
    with governance.activity("pay"):
        pass
    governance.close()
    assert [span.attributes["openbox.unchecked"] for span in otel.spans] == [True, True]
    assert otel.points("openbox.telemetry.dropped")[0].value == 4


def test_tokens_and_gate_time_are_measured(build, fake_core, otel):
    fake_core.on(model=True).delay(0.05)
    with build().model_call("Hi") as call:
        call.reply = Reply(model="m", input_tokens=3, output_tokens=4)
    tokens = {point.attributes["gen_ai.token.type"]: point.sum for point in otel.points("gen_ai.client.token.usage")}
    assert tokens == {"input": 3, "output": 4}
    waits = {point.attributes["openbox.stage"]: point.sum for point in otel.points("openbox.gate.duration")}
    assert waits["model"] >= 0.05


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_broken_span_processor_costs_no_result(build, otel, caplog, hook):
    otel.traces.add_span_processor(type("Broken", (SpanProcessor,), {hook: lambda *_, **__: 1 / 0})())
    governance = build()
    assert governance.tool(lambda: 7, name="pay")() == 7
    governance.close()
    assert len(governance.heard) == 5


def test_a_pause_ends_the_open_spans_once_and_not_as_errors(build, otel):
    governance = build()
    with governance.run_scope() as run, governance.activity("pay"):
        run.suspend()
    ended = [(span.attributes["openbox.status"], span.status.status_code) for span in otel.spans]
    assert ended == [("paused", trace.StatusCode.UNSET)] * 2


@pytest.mark.parametrize(("trace_content", "text"), [(False, "SELECT ?, ?, ?1"), (True, "SELECT 'kim', 42, ?1")])
async def test_a_statements_literals_are_content(trace_content, text, build, otel):
    async with build(trace_content=trace_content).activity("lookup"):
        with contextlib.closing(sqlite3.connect(":memory:")) as db:
            db.execute("SELECT 'kim', 42, ?1", [1])
    assert otel.span("SELECT").attributes["db.query.text"] == text


@pytest.mark.parametrize(("status", "error"), [(200, None), (399, None), (404, "404"), (503, "503")])
async def test_an_http_span_has_its_server_and_fails_with_its_status(status, error, build, otel, receiver):
    url = httpx.URL(f"{receiver[0]}/{status}")
    async with httpx.AsyncClient(trust_env=False, verify=False) as client, build().activity("lookup"):
        await client.get(url)
    span = otel.span("GET")
    names = ("server.address", "server.port", "http.response.status_code", "error.type")
    assert [span.attributes.get(name) for name in names] == ["127.0.0.1", url.port, status, error]
    assert span.status.status_code.name == ("ERROR" if error else "UNSET")
