"""Small made-up inputs in each tool's layout, with round right answers."""

import json
from datetime import UTC, datetime, timedelta

from running import figures_of, rungkit

START = datetime(2026, 8, 25, 19, 0, tzinfo=UTC)
T0 = int(START.timestamp())
SMI_HEADER = (
    "timestamp, index, name, uuid, power.draw [W], power.limit [W], clocks.current.sm [MHz], temperature.gpu, "
    "utilization.gpu [%], clocks_event_reasons.sw_power_cap"
)


def stamp(second, offset_h=0):
    return f"{START + timedelta(seconds=second, hours=offset_h):%Y/%m/%d %H:%M:%S.%f}"[:-3]


def smi(seconds=range(40), busy=range(10, 31), offset_h=0, watts=(300.5,), limit=450):
    """A card for each of `watts`, which it draws while busy. It idles at 30.25 W."""
    lines = [SMI_HEADER]
    for second in seconds:
        for gpu, busy_w in enumerate(watts):
            on = second in busy and busy_w is not None
            lines.append(
                f"{stamp(second + 0.004 * gpu, offset_h)}, {gpu}, Test Card, GPU-1234abc{gpu}-0000, "
                f"{busy_w if on else 30.25:.2f} W, {limit:.2f} W, {1980 if on else 210} MHz, {70 if on else 40}, "
                f"{100 * on} %, {'Active' if on else 'Not Active'}"
            )
    return "\n".join(lines) + "\n"


def dmon(dated=True):
    head = ["#Date       Time     ", "#YYYYMMDD   HH:MM:SS "] if dated else ["#", "#"]
    header = f"{head[0]} gpu   pwr gtemp mtemp    sm  mclk  pclk\n{head[1]} Idx     W     C     C     %   MHz   MHz\n"
    rows = [
        f" {f'20260825  19:00:0{second}' * dated}  {gpu}  {100 * (gpu + 1) + second}  60  -  {25 * second} 2619 1980\n"
        for second in range(4)
        for gpu in range(2)
    ]
    return header + "".join(rows[:4]) + header + "".join(rows[4:])


def requests(first=10, tokens=200):
    """Ten requests of two seconds, back to back: `tokens` / 2 a second."""
    rows = (f"{T0 + first + 2 * n}.0,{T0 + first + 2 * n + 2}.0,{tokens},250.5\n" for n in range(10))
    return "start,end,output_tokens,ttft_ms\n" + "".join(rows)


TOTALS = """\
arm,block,total_rate,avg_power_w
stock,1,1000.5,400.25
tuned,1,1100.5,380.5
stock,2,1001.5,401.25
tuned,2,1101.5,381.5
"""


def vllm(tokens=2000, **more):
    return {
        "date": "20260825-190030",
        "backend": "openai",
        "model_id": "/home/someone/models/tiny",
        "num_prompts": 10,
        "request_rate": "inf",
        "max_concurrency": 2,
        "duration": 20.0,
        "completed": 9,
        "total_input_tokens": 900,
        "total_output_tokens": tokens,
        "total_token_throughput": 145.0,
        "median_ttft_ms": 50.0,
        "median_tpot_ms": 20.0,
        **more,
    }


def vllm_detailed():
    return vllm(
        tokens=8,
        duration=4.0,
        completed=2,
        num_prompts=3,
        start_times=[5000.0, 5001.0, 5002.0],
        input_lens=[100, 100, 100],
        output_lens=[4, 0, 4],
        ttfts=[0.1, 0.0, 0.3],
        itls=[[0.1, 0.1, 0.1], [], [0.1, 0.1, 0.1]],
        errors=["", "Traceback\nCannot connect to host gpubox.lan:8000", ""],
    )


def llama_tests(rate=50.0, **settings):
    shared = {"build_commit": "abc1234", "gpu_info": "Test Card", "model_filename": "/home/someone/tiny.gguf"}
    shared |= {"flash_attn": False, **settings, "test_time": "2026-08-25T19:00:00Z"}
    return [
        {**shared, "n_prompt": prompt, "n_gen": generated, "avg_ns": round(1e9 / ts), "avg_ts": ts, "stddev_ts": 1.5}
        for prompt, generated, ts in ((512, 0, 1000.25), (0, 128, rate))
    ]


def llama_json(**settings):
    tests = llama_tests(**settings)
    return json.dumps([test | {"samples_ts": [test["avg_ts"] - 1, test["avg_ts"] + 1]} for test in tests], indent=2)


def llama_csv():
    tests = llama_tests()
    return "".join([",".join(tests[0]) + "\n", *(",".join(f'"{v}"' for v in test.values()) + "\n" for test in tests)])


LLAMA_MARKDOWN = """\
ggml_cuda_init: found 1 CUDA devices:
  Device 0: Test Card, compute capability 8.6, VMM: yes
| model        |   size | ngl |   test |             t/s |
| ------------ | -----: | --: | -----: | --------------: |
| tiny Q4_0    | 1.0 GiB |  99 |  pp512 |  1000.25 ± 1.50 |
| tiny Q4_0    | 1.0 GiB |  99 | tg 128 |    50.00 ± 1.50 |

build: abc1234 (1)
"""


def guidellm(kept=4):
    def request(start, end, tokens):
        times = {"request_start_time": T0 + start, "request_end_time": T0 + end}
        return times | {"output_tokens": tokens, "time_to_first_token_ms": 1000.0, "inter_token_latency_ms": 10.0}

    def metric(median, total_sum=0, count=4):
        return {"successful": {"median": median, "total_sum": total_sum, "count": count, "percentiles": {"p95": 1e3}}}

    metrics = {
        "request_totals": {"successful": 4, "errored": 0, "incomplete": 1},
        "output_token_count": metric(101, 404),
        "time_to_first_token_ms": metric(1000),
        "time_per_output_token_ms": metric(19.8),
        "inter_token_latency_ms": metric(10),
    }
    benchmark = {
        "config": {"strategy": {"type_": "concurrent", "streams": 1}, "backend": {"model": "tiny"}},
        "start_time": T0 + 10,
        "end_time": T0 + 20,
        "metrics": metrics,
        "requests": {
            "successful": [request(10 + 2 * n, 12 + 2 * n, 101) for n in range(kept)],
            "errored": [],
            "incomplete": [request(18, 21, 92)],
        },
    }
    return {"metadata": {"version": 2, "guidellm_version": "0.8.1"}, "benchmarks": [benchmark]}


def aiperf_requests():
    def line(start, phase="profiling", error=None):
        metrics = {
            "time_to_first_token": {"value": 1000.0, "unit": "ms"},
            "request_latency": {"value": 2000.0, "unit": "ms"},
            "output_sequence_length": {"value": 101, "unit": "tokens"},
            "output_token_count": {"value": 21, "unit": "tokens"},
            "inter_chunk_latency": {"value": [10.0, 10.0], "unit": "ms"},
        }
        times = {"request_start_ns": (T0 + start) * 10**9, "request_end_ns": (T0 + start + 2) * 10**9}
        record = {"metadata": times | {"benchmark_phase": phase}, "metrics": {} if error else metrics, "error": error}
        return json.dumps(record) + "\n"

    return line(0, "warmup") + line(10) + line(12) + line(14, error={"code": 500, "type": "Internal"}) + line(16)


AIPERF_CSV = """\
Metric,avg,min,p50,p95
Output Sequence Length (tokens),101.00,101.00,101.00,101.00
Output Token Throughput Per User (tokens/sec/user),100.00,100.00,100.00,100.00
Request Latency (ms),2000.00,2000.00,2000.00,2000.00
Time to First Token (ms),1000.00,1000.00,1000.00,1000.00

Metric,Value
Benchmark Duration (sec),8.00
Error Request Count,1.00
Output Token Throughput (tokens/sec),37.88
Request Count,3.00
Total Output Tokens (tokens),63.00
"""


def aiperf_summary():
    return {
        "request_count": {"unit": "requests", "avg": 3},
        "output_token_throughput": {"unit": "tokens/sec", "avg": 37.875},
        "output_sequence_length": {"unit": "tokens", "avg": 101},
        "time_to_first_token": {"unit": "ms", "avg": 1000, "p50": 1000},
        "request_latency": {"unit": "ms", "avg": 2000, "p50": 2000},
        "input_config": {"phases": [{"name": "warmup", "concurrency": 9}, {"name": "profiling", "concurrency": 1}]},
        "start_time": "2026-08-25T19:00:10.000000",
        "end_time": "2026-08-25T19:00:18.000000",
    }


MAPPING = """\
title = "Two limits"
credit = "Measured by the tests"
tz = "UTC"
lane = "chat"
baseline = "300W"

[labels]
chat = "A chat workload"

[[files]]
path = ["power_{limit}w.csv", "load_{limit}w.csv"]
"""


def sweep():
    return {
        "power_450w.csv": smi(),
        "load_450w.csv": requests(),
        "power_300w.csv": smi(range(100, 140), range(110, 131), watts=(250.5,), limit=300),
        "load_300w.csv": requests(110, tokens=180),
    }


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return [folder / name for name in files]


def values_of(kit):
    """`figures` refuses a kit that fails `check`, so this proves both."""
    return {id: figure["value"] for id, figure in figures_of(kit).items()}


def imported(folder, files, *options):
    """The figures of the kit made from `files`, which is left in folder/kit."""
    rungkit("import", *write(folder, files), *options, "-o", folder / "kit")
    return values_of(folder / "kit")


def refusal(folder, files, *options):
    """The message of an import that must stop and leave nothing."""
    paths = write(folder, files)
    before = set(folder.rglob("*"))
    message = rungkit("import", *paths, *options, "-o", folder / "new" / "kit", status=1).stderr
    assert set(folder.rglob("*")) == before
    return message
