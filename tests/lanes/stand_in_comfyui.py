"""A stand-in for ComfyUI that renders nothing. It keeps the queue, the history and the node cache of the real API.

A render takes its steps x megapixels x the model's pace, and its stamps say exactly that, whatever the machine's load.
With --rig, a render keeps the rig's card busy, and a lower limit slows each model by its planted cost.
"""

import argparse
import asyncio
import contextlib
import json
import random
import socket
import time
import uuid

import aiohttp
from aiohttp import web

# Milliseconds for a step on a megapixel, and the share of time added at 500 W and at 450 W.
MODELS = {
    "heavy": (4.0, {500: 0.10, 450: 0.19}),
    "dense": (3.0, {500: 0.04, 450: 0.09}),
    "medium": (2.5, {500: 0.0, 450: 0.04}),
    "light": (2.0, {500: 0.0, 450: 0.0}),
    "turbo": (1.5, {500: 0.0, 450: 0.0}),
}
DECLARED = {
    "CheckpointLoaderSimple": ("ckpt_name",),
    "CLIPTextEncode": ("text", "clip"),
    "EmptyLatentImage": ("width", "height", "batch_size"),
    "KSampler": ("seed", "steps", "cfg", "model", "positive", "negative", "latent_image"),
    "VAEDecode": ("samples", "vae"),
    "SaveImage": ("filename_prefix", "images"),
}
READ_MS, TO_CARD_MS = 40, 60


def only(graph, kind):
    return next((node, body["inputs"]) for node, body in graph.items() if body["class_type"] == kind)


class Engine:
    def __init__(self, args):
        self.args, self.random = args, random.Random(1)
        self.number, self.cache, self.on_card = 0, set(), None
        self.pending, self.running, self.history, self.log = [], [], {}, []
        self.work, self.interrupted = asyncio.Event(), asyncio.Event()

    def key(self, graph, node):
        """The class and the inputs of a node and of all its ancestors, but no ids."""
        kind, inputs = graph[node]["class_type"], graph[node]["inputs"]
        names = DECLARED[kind] if self.args.declared_inputs_only else sorted(inputs)
        values = [self.key(graph, inputs[n][0]) if isinstance(inputs[n], list) else inputs[n] for n in names]
        return json.dumps([kind, list(names), values])

    async def submit(self, request):
        graph, number = (await request.json())["prompt"], self.number
        self.number += 1
        node, loader = only(graph, "CheckpointLoaderSimple")
        if loader["ckpt_name"].removesuffix(".safetensors") not in MODELS:
            details = f"ckpt_name: {loader['ckpt_name']!r} not in {[f'{name}.safetensors' for name in MODELS]}"
            errors = [{"type": "value_not_in_list", "message": "Value not in list", "details": details}]
            error = {"type": "prompt_outputs_failed_validation", "message": "Prompt outputs failed validation"}
            faults = {node: {"errors": errors, "dependent_outputs": [], "class_type": "CheckpointLoaderSimple"}}
            return web.json_response({"error": error, "node_errors": faults}, status=400)
        self.pending.append([number, prompt_id := str(uuid.uuid4()), graph, {}, []])
        self.work.set()
        return web.json_response({"prompt_id": prompt_id, "number": number, "node_errors": {}})

    async def loop(self):
        async with aiohttp.ClientSession() as self.session:
            while await self.work.wait():
                self.work.clear()
                while self.pending:
                    self.running = [entry := self.pending.pop(0)]
                    self.interrupted.clear()
                    self.history[entry[1]] = {"prompt": entry, **await self.execute(entry[1], entry[2])}
                    self.running = []

    def disturb(self, fault):
        if fault == "evict":
            self.cache, self.on_card = set(), None
        elif fault in ("guest", "oom"):  # the loader stays cached, but its weights leave the card
            self.number, self.on_card = self.number + (fault == "guest"), None

    async def execute(self, prompt_id, graph):
        fault = self.args.faults.get(str(len(self.log) + 1))
        if fault == "evict":
            self.disturb(fault)
        keys = {node: self.key(graph, node) for node in graph}
        self.cache &= {"lru": self.cache, "classic": set(keys.values()), "none": set()}[self.args.cache]
        cached = [node for node in graph if keys[node] in self.cache or fault == "replay"]
        (loader, weights), (sampler, sampling) = only(graph, "CheckpointLoaderSimple"), only(graph, "KSampler")
        model, latent = weights["ckpt_name"].removesuffix(".safetensors"), only(graph, "EmptyLatentImage")[1]
        cold, render_ms = sampler not in cached and self.on_card != model, 0
        if sampler not in cached:
            pace_ms, costs = MODELS[model]
            render_ms = self.args.scale * pace_ms * sampling["steps"] * latent["width"] * latent["height"] / 2**20
            render_ms *= (1 + costs.get(self.limit_w(), 0)) * self.random.gauss(1, self.args.noise)
            self.on_card = model
        took_ms = round(render_ms + READ_MS * (loader not in cached) + TO_CARD_MS * cold)
        text = graph[sampling["positive"][0]]["inputs"]["text"]
        self.log.append({"model": model, "seed": sampling["seed"], "text": text, "cold": cold, "ms": took_ms})
        started = int(time.time() * 1000) + self.args.clock_offset_s * 1000
        async with self.busy_card():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.interrupted.wait(), None if fault == "hang" else took_ms / 1000)
        ending = "interrupted" if self.interrupted.is_set() else "error" if fault == "oom" else "success"
        last = {"timestamp": started + took_ms + 3_600_000 * (fault == "clock")}
        if ending == "error":
            last |= {"node_type": "KSampler", "exception_message": "Allocation on device\nout of memory"}
        self.log[-1]["ending"] = ending
        self.cache |= set(keys.values())
        if fault != "evict":
            self.disturb(fault)
        events = {"start": {"timestamp": started}, "cached": {"nodes": cached, "timestamp": started}, ending: last}
        messages = [[f"execution_{name}", {"prompt_id": prompt_id, **data}] for name, data in events.items()]
        images = [{"filename": f"{n}.png", "subfolder": "", "type": "output"} for n in range(latent["batch_size"])]
        done = ending == "success"
        return {
            "outputs": {only(graph, "SaveImage")[0]: {"images": images}} if done else {},
            "status": {"status_str": "success" if done else "error", "completed": done, "messages": messages},
        }

    def limit_w(self):
        if not self.args.rig:
            return None
        import pynvml

        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetEnforcedPowerLimit(pynvml.nvmlDeviceGetHandleByIndex(0)) // 1000

    def busy_card(self):
        if not self.args.rig:
            return contextlib.nullcontext()
        return self.session.post(f"{self.args.rig}/v1/completions", json={"stream": True, "max_tokens": 10**6})

    async def read(self, request):
        wanted = request.match_info.get("id")
        pages = {
            "system_stats": {"system": {"comfyui_version": "stand-in"}, "devices": []},
            "history": {wanted: self.history[wanted]} if wanted in self.history else {},
            "queue": {"queue_running": self.running, "queue_pending": self.pending},
            "truth": self.log,
        }
        return web.json_response(pages[request.match_info["page"]])

    async def delete(self, request):
        unwanted = (await request.json())["delete"]
        self.pending = [entry for entry in self.pending if entry[1] not in unwanted]
        return web.Response()

    async def interrupt(self, request):
        self.interrupted.set()
        return web.Response()


async def application(args):
    engine, app = Engine(args), web.Application()
    engine.task = asyncio.create_task(engine.loop())
    app.router.add_get("/{page:system_stats|queue|truth}", engine.read)
    app.router.add_get("/{page:history}/{id}", engine.read)
    for path, handler in (("/prompt", engine.submit), ("/queue", engine.delete), ("/interrupt", engine.interrupt)):
        app.router.add_post(path, handler)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--cache", choices=("classic", "lru", "none"), default="classic")
    parser.add_argument("--declared-inputs-only", action="store_true", help="the cache overlooks extra inputs")
    parser.add_argument(
        "--faults", type=json.loads, default={}, help="by render: evict, guest, oom, hang, clock, replay"
    )
    parser.add_argument("--clock-offset-s", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--noise", type=float, default=0)
    parser.add_argument("--rig", help="the URL of the rig's own server")
    options = parser.parse_args()
    listener = socket.create_server(("127.0.0.1", options.port))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(application(options), sock=listener, print=None, shutdown_timeout=0.1)
