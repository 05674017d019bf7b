"""Records the files in this folder: one agent's run, traced by each real framework against a loopback model.

    pip install strands-agents pydantic-ai-slim openai opentelemetry-exporter-otlp-proto-common \
        opentelemetry-instrumentation-openai-v2 opentelemetry-instrumentation-openai \
        "opentelemetry-util-genai<1" langchain langchain-openai \
        openinference-instrumentation-openai openinference-instrumentation-langchain
    python tests/traces/record.py [NAME...]

Each line is an OTLP export in JSON with hexadecimal ids, as the Collector's file exporter writes it.
"""

import base64
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

SYSTEM, QUESTION, RESULT, REPLY = "You sell fruit.", "What do figs cost?", "2 euros", "Figs cost 2 euros."
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
LATEST = {"OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental,gen_ai_tool_definitions"}
RUNS = {
    "strands": ("strands", {}),
    "strands-latest": ("strands", LATEST),
    "pydantic-ai": ("pydantic_ai", {CAPTURE: "true"}),
    "pydantic-ai-no-content": ("pydantic_ai", {}),
    "openai": ("openai", {CAPTURE: "true"}),
    "openai-latest-spans": ("openai", LATEST | {CAPTURE: "span_only"}),
    "openai-latest-events": ("openai", LATEST | {CAPTURE: "event_only"}),
    "openai-no-content": ("openai", {}),
    "openllmetry": ("openllmetry", {}),
    "openinference": ("openinference", {}),
    "openinference-langchain": ("openinference_langchain", {}),
    "openinference-no-content": ("openinference", {"OPENINFERENCE_HIDE_OUTPUTS": "true"}),
}


class Model(BaseHTTPRequestHandler):
    """Calls the tool, and answers once it has the result."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message, stop = {"role": "assistant", "content": REPLY}, "stop"
        if request["messages"][-1]["role"] != "tool":
            function = {"name": "price", "arguments": '{"fruit": "figs"}'}
            call = {"index": 0, "id": "call_1", "type": "function", "function": function}
            message, stop = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
        streams = request.get("stream")
        reply = {
            "id": "chatcmpl-1",
            "object": "chat.completion.chunk" if streams else "chat.completion",
            "created": 1,
            "model": "small",
            "choices": [{"index": 0, "delta" if streams else "message": message, "finish_reason": stop}],
            "usage": {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 12},
        }
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if streams else "application/json")
        self.end_headers()
        body = f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n" if streams else json.dumps(reply)
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass


def price(fruit: str) -> str:
    """The price of a fruit."""
    return RESULT


def run_strands():
    from strands import Agent, tool
    from strands.models.openai import OpenAIModel

    model = OpenAIModel(model_id="small")
    Agent(model, system_prompt=SYSTEM, tools=[tool(price)], callback_handler=None)(QUESTION)


def run_pydantic_ai():
    from pydantic_ai import Agent
    from pydantic_ai.models.instrumented import InstrumentationSettings

    Agent.instrument_all(InstrumentationSettings(include_content=CAPTURE in os.environ))
    Agent("openai-chat:small", instructions=SYSTEM, tools=[price]).run_sync(QUESTION)


def run_openai():
    from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
    chat()


def run_openllmetry():
    from opentelemetry.instrumentation.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
    chat()


def run_openinference():
    from openinference.instrumentation.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
    chat()


def run_openinference_langchain():
    from langchain.agents import create_agent
    from openinference.instrumentation.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument()
    create_agent("openai:small", [price], system_prompt=SYSTEM).invoke({"messages": [("user", QUESTION)]})


def chat():
    from openai import OpenAI

    create = OpenAI().chat.completions.create
    tools = [{"type": "function", "function": {"name": "price", "description": price.__doc__}}]
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
    messages.append(create(model="small", messages=messages, tools=tools).choices[0].message)
    messages.append({"role": "tool", "tool_call_id": "call_1", "content": RESULT})
    create(model="small", messages=messages, tools=tools)


def as_otlp_json(export):
    from google.protobuf.json_format import MessageToJson

    def with_hex_ids(fields):
        ids = fields.keys() & {"traceId", "spanId", "parentSpanId"}
        return fields | {key: base64.b64decode(fields[key]).hex() for key in ids}

    decoded = json.loads(MessageToJson(export, use_integers_for_enums=True), object_hook=with_hex_ids)
    return json.dumps(decoded, separators=(",", ":"))


def trace(framework):
    """Print what the framework emits."""
    from opentelemetry import _logs as logs_api
    from opentelemetry import trace as trace_api
    from opentelemetry.exporter.otlp.proto.common._log_encoder import encode_logs
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    resource = Resource({"service.name": "shop"})
    spans, logs = InMemorySpanExporter(), InMemoryLogRecordExporter()
    trace_api.set_tracer_provider(tracers := TracerProvider(resource=resource))
    logs_api.set_logger_provider(loggers := LoggerProvider(resource=resource))
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    loggers.add_log_record_processor(SimpleLogRecordProcessor(logs))
    globals()[f"run_{framework}"]()
    print(as_otlp_json(encode_spans(spans.get_finished_spans())))
    if logs.get_finished_logs():
        print(as_otlp_json(encode_logs(logs.get_finished_logs())))


def record(names):
    server = HTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    loopback = {"OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1", "OPENAI_API_KEY": "none"}
    for name in names or RUNS:
        framework, settings = RUNS[name]
        with (Path(__file__).parent / f"{name}.jsonl").open("w") as file:
            command = [sys.executable, __file__, "--trace", framework]
            subprocess.run(command, env=os.environ | loopback | settings, stdout=file, check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--trace"]:
        trace(sys.argv[2])
    else:
        record(sys.argv[1:])
