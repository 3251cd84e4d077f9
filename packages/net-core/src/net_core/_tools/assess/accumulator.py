"""The statistics of an assessment, for a loop of the user's own."""

from collections.abc import Mapping, Sequence

import torch

from net_core._api.module import NetModule
from net_core._api.served import ServedEngine
from net_core._config.checks import check_number
from net_core._runtime.tensors import check_tensor
from net_core._tools.assess.assessment import Assessment, case, summed_up
from net_core._tools.assess.design import Design
from net_core._tools.assess.evidence import Evidence
from net_core._tools.assess.floor import Floor
from net_core._tools.assess.flows import named_flows, steps_in, unnamed_flows
from net_core._tools.assess.tally import Tally
from net_core._tools.survey import checked_area


class Accumulator:
    """Counts a module's messages on its device, with no host sync and in constant memory.

    It follows resets by itself, and takes its intervals over the environments.

    Args:
        net: Built with `messages=True`.
        deadline_ms: Of `send` and `dl_send`, and of the streams that have none.
        warm_up_s: What is left out at the start of each episode.
        area_m: (x0, x1, y0, y1), for a map of where messages were late.
    """

    def __init__(
        self,
        net: NetModule,
        *,
        deadline_ms: float | None = None,
        warm_up_s: float = 0.0,
        area_m: Sequence[float] | None = None,
    ) -> None:
        if "msg_cap" not in net.engine.outputs:
            raise ValueError(
                "an Accumulator needs each message's delay: build the network with messages=True"
            )
        if isinstance(net.engine, ServedEngine):
            raise ValueError("an Accumulator reads the network's state, so it cannot count one on a server")
        if not net.engine._schema.role("counter"):
            raise ValueError(f"level {net.level!r} carries no messages to assess")
        if deadline_ms is not None:
            deadline_ms = check_number("deadline_ms", deadline_ms, 0.001, 600_000)
        self._net, self._warm_up_s = net, check_number("warm_up_s", warm_up_s, 0, 3600)
        self._area_m = None if area_m is None else checked_area("area_m", area_m)
        flows = named_flows(net.config, deadline_ms) + unnamed_flows(net.config, deadline_ms)
        floor = None if self._area_m is None else Floor.over(self._area_m)
        with torch.inference_mode(False):
            self._tally = Tally(net.engine, flows, steps_in(self._warm_up_s, net.config), floor)
        self.clear()

    def clear(self) -> None:
        """Forget all that was counted."""
        with torch.inference_mode(False):  # the sums must stay writable in either mode
            self._tally.restart(self._net.num_envs)

    def add(self, outputs: Mapping[str, torch.Tensor], poses: torch.Tensor | None = None) -> None:
        """Count the step that the module has just taken. Call it after every step.

        Args:
            outputs: What that step returned.
            poses: What it was given, if there is an `area_m`.
        """
        engine = self._net.engine
        if (poses is None) != (self._area_m is None):
            raise ValueError("a map needs both the Accumulator's area_m and each step's poses")
        for name in self._tally.lists:
            like = engine._templates[name]
            check_tensor(f"outputs[{name!r}]", outputs.get(name), engine.device, [like.shape], like.dtype)
        if poses is not None:
            check_tensor("poses", poses, engine.device, *engine._input_specs["poses"])
            poses = poses.detach().contiguous()
        self._tally.add(self._net.state, outputs, poses)

    def result(self) -> Assessment:
        """Of all steps so far, with a row for each stream that has sent. This waits for the device."""
        net, tally, cases = self._net, self._tally, []
        for flow, counts in zip(tally.flows, tally.read(), strict=True):
            evidence = Evidence(flow, net.num_robots)
            evidence.add(counts)
            if evidence.judged or evidence.finished or flow.name != flow.direction:
                row = evidence.row(None) | dict.fromkeys(("air_use", "air_use_by_cell", "edge_use", "causes"))
                cases.append(case(net.level, row, evidence, tally.floor))
        design = Design(net.level, net.level, net.config, [*tally.flows], [], [])
        settings = {"area_m": self._area_m, "warm_up_s": self._warm_up_s, "device": str(net.device)}
        return summed_up([design.describe()], cases, settings)
