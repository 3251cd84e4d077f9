"""Measures fleetnet beside isaac-net 0.2.0, in turns in one process."""

import argparse
from pathlib import Path

from measure import Report

# isort: split
import torch

SUITES = ("module", "scaling", "streams", "site", "wifi", "assess", "gym", "serve", "mjx", "wrappers")
LEVELS = ("L0", "L2-legacy", "L2")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="*", choices=SUITES, default=SUITES)
    parser.add_argument("--against", type=Path, help="another checkout of fleetnet, to measure beside this")
    parser.add_argument(
        "--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--levels", nargs="+", choices=LEVELS, default=LEVELS)
    parser.add_argument("--envs", nargs="+", type=int, default=[256, 1024, 4096], help="the MJX grid's E")
    parser.add_argument("--robots", nargs="+", type=int, default=[16, 32], help="the MJX grid's R")
    parser.add_argument(
        "--out", type=Path, default=Path("runs/bench.jsonl"), help="JSON lines are appended here"
    )
    args = parser.parse_args()
    report = Report(args.out, args.device)
    if "module" in args.suites:
        from module_cases import run_module_cases

        run_module_cases(report, args.device, args.levels)
    if args.against:
        from release_cases import run_release_cases

        run_release_cases(report, args.device, args.levels, args.against)
    if "scaling" in args.suites:
        from scaling_cases import run_scaling_cases

        run_scaling_cases(report, args.device)
    if "streams" in args.suites:
        from stream_cases import run_stream_cases

        run_stream_cases(report, args.device)
    if "site" in args.suites:
        from site_cases import run_site_cases

        run_site_cases(report, args.device)
    if "wifi" in args.suites:
        from wifi_cases import run_wifi_cases

        run_wifi_cases(report, args.device)
    if "assess" in args.suites:
        from assess_cases import run_assess_cases

        run_assess_cases(report, args.device)
    if "serve" in args.suites:
        from serve_cases import run_serve_cases

        run_serve_cases(report)
    if "gym" in args.suites:
        from gym_cases import run_gym_cases

        run_gym_cases(report, args.device)
    if "mjx" in args.suites:
        import jax

        jax.config.update("jax_platforms", args.device)
        from mjx_cases import run_mjx_cases

        run_mjx_cases(report, args.device, args.levels, args.envs, args.robots)
    if "wrappers" in args.suites:
        import jax

        jax.config.update("jax_platforms", args.device)
        from wrapper_cases import run_wrapper_cases

        run_wrapper_cases(report, args.device)


if __name__ == "__main__":
    main()
