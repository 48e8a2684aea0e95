"""A stand-in chat server that reports speculative decoding as vLLM, SGLang or llama.cpp does.

A request's `draft_length` and `accepted` say what to report: that many drafts accepted in a thousand steps.
Its counters begin with the traffic of an earlier day, so that only their deltas give the planted values.
"""

import argparse
import asyncio
import json
import socket

from aiohttp import web

STEPS = 1000
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("engine", choices=("vllm", "sglang", "sglang-old", "llamacpp", "plain"))
engine = parser.parse_args().engine
totals = {"requests": 70, "steps": 5e6, "drafted": 9e6, "accepted": 1e6}
latest = {"draft_length": 5}


async def chat(request):
    asked = await request.json()
    length, accepted = asked.get("draft_length", 0), asked.get("accepted", 0)
    latest["draft_length"], tokens = length, 1 + STEPS + accepted
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for _ in range(2):
        await asyncio.sleep(0.01)
        await response.write(b'data: {"choices": [{"delta": {"content": "word "}}]}\n\n')
    if length:
        for name, more in {"requests": 1, "steps": STEPS, "drafted": STEPS * length, "accepted": accepted}.items():
            totals[name] += more
    last = {"choices": [{"delta": {}, "finish_reason": "length"}], "usage": {"completion_tokens": tokens}}
    if engine == "llamacpp":
        drafts = {"draft_n": STEPS * length, "draft_n_accepted": accepted} if length else {}
        last["timings"] = {"predicted_n": tokens, **drafts}
    await response.write(f"data: {json.dumps(last)}\n\ndata: [DONE]\n\n".encode())
    return response


def vllm_page():
    for name, total in (("drafts", "steps"), ("draft_tokens", "drafted"), ("accepted_tokens", "accepted")):
        yield f"# TYPE vllm:spec_decode_num_{name}_total counter"
        for core, share in enumerate((0.25, 0.75)):
            labels = f'engine="{core}",model_name="a {{b}} \\" 7"'
            yield f"vllm:spec_decode_num_{name}_total{{{labels}}} {share * totals[total]:.12e}"
            yield f"vllm:spec_decode_num_{name}_created{{{labels}}} 1.79e+09"
    yield f'vllm:spec_decode_num_accepted_tokens_per_pos_total{{engine="0",position="0"}} {totals["steps"]}'


def sglang_page():
    yield 'sglang:spec_accept_length{model_name="m"} 9.9'
    yield f'sglang:spec_verify_calls_total{{model_name="m"}} {totals["steps"]}'
    yield f'sglang:num_requests_total{{model_name="m"}} {totals["requests"]}'
    generated = totals["requests"] + totals["steps"] + totals["accepted"]
    yield f'sglang:generation_tokens_total{{model_name="m"}} {generated}'
    if engine == "sglang":
        yield from (f'sglang:spec_num_draft_tokens{{tp_rank="{n}"}} {latest["draft_length"] + 1}' for n in range(2))


async def page(request):
    if request.path == "/v1/models":
        return web.json_response({"data": [{"id": "m", "owned_by": engine.removesuffix("-old")}]})
    if request.path == "/get_server_info" and engine == "sglang-old":
        return web.json_response({"speculative_num_draft_tokens": latest["draft_length"] + 1})
    if request.path == "/metrics" and engine not in ("llamacpp", "plain"):
        return web.Response(text="\n".join(vllm_page() if engine == "vllm" else sglang_page()) + "\n")
    raise web.HTTPNotFound


app = web.Application()
app.add_routes([web.post("/v1/chat/completions", chat), web.get("/{any:.*}", page)])
listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
web.run_app(app, sock=listener, print=None, shutdown_timeout=0.1, handler_cancellation=True)
