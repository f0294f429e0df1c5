"""mltop's MLX figures beside those that `mlx_lm.benchmark` prints, in turn. Takes a MODEL, optionally."""

import io
import re
import sys
from contextlib import redirect_stdout

from benchmarks.decode_overhead import MODEL, open_decoder
from benchmarks.in_engine import alternate, run_in_engine
from benchmarks.verdicts import at_most
from mltop.engines.decode.config import DecodeConfig
from mltop.sessions.reporting.reporter import Reporter
from mltop.sessions.statistics.summary import summarise

PAIRS, CONTEXT, TOKENS = 6, 16, 16


def measure(report: Reporter, config: DecodeConfig) -> None:
    from mlx_lm import benchmark

    from mltop.engines.decode.worker import measure_round

    measurer, decoder = open_decoder(report, config)
    [round] = config.rounds()
    sys.argv = ["benchmark", "--model", str(measurer.job.model.folder), f"-p{CONTEXT}", f"-g{TOKENS}", "-n1"]

    def ours() -> dict[str, float]:
        figures = measure_round(measurer, decoder, round)
        return {"prefill": figures["prefill_tokens_per_s"], "decode": figures["decode_tokens_per_s_overall"]}

    def theirs() -> dict[str, float]:
        with redirect_stdout(io.StringIO()) as printed:
            benchmark.main()
        [(prefill, decode)] = re.findall(
            r"Averages: prompt_tps=([\d.]+), generation_tps=([\d.]+)", printed.getvalue()
        )
        # It starts its clock after the first token, but counts that token too.
        return {"prefill": float(prefill), "decode": float(decode) * (TOKENS - 1) / TOKENS}

    report.result({"model": "model", "status": "ok", "pairs": alternate(PAIRS, ours, theirs)})


def main() -> None:
    model = sys.argv[1] if len(sys.argv) > 1 else MODEL
    config = DecodeConfig(
        models=(model,), backend="mlx", contexts=(CONTEXT,), generate=TOKENS, warmup=0, repeats=1
    )
    pairs = run_in_engine("benchmarks.mlx_agreement:measure", config)["pairs"]
    print(f"{model}: {CONTEXT} tokens in and {TOKENS} out, {PAIRS} pairs of runs")
    print("  mlx_lm's decode rate is taken without the first token, which it counts but does not time")
    for name in ("prefill", "decode"):
        ours, theirs = (summarise(pair[side][name] for pair in pairs) for side in (0, 1))
        ratio = ours["median"] / theirs["median"]
        noise = 2 * max(one["stdev"] / one["median"] for one in (ours, theirs))
        print(f"  {name}: mltop {ours['median']:.2f} tokens/s, mlx_lm {theirs['median']:.2f}")
        what = f"{name} rate's distance from mlx_lm's, against two stdev of the runs"
        at_most(what, 100 * abs(ratio - 1), round(100 * noise, 1), "%")


if __name__ == "__main__":
    main()
