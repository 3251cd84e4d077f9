"""Who hears a frame, and how loud. Powers are linear, over the noise."""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations

from net_core._lanes import Scope, Value, from_bits, maximum, to_bits, where
from net_core._lanes.maths import from_db
from net_core._model.channel.budget import Budget
from net_core._model.channel.cells import positions
from net_core._model.channel.propagation import between_db
from net_core._model.levels.wifi.association import access_points, downlink_gain_db, sensitivity_db
from net_core._model.levels.wifi.receiver import FIRST_STATION, Chorus, Emission
from net_core._model.step import Step

_MOST_SOURCES = 1024 + FIRST_STATION


def of_cell(cell: Value, values: Sequence[Value]) -> Value:
    """From each access point's value, that of `cell`."""
    return reduce(lambda rest, n: where(cell == n, values[n], rest), range(1, len(values)), values[0])


class Medium:
    """A robot and an access point hear each other by the site's whole channel, and others by its mean law.

    Without poses, everyone hears a robot as the access point does.
    """

    def __init__(self, step: Step, budget: Budget) -> None:
        k, wifi, count = step.k, step.config.wifi, access_points(step.config)
        assert budget.attachment is not None
        self._k, self._step, self._snrs = k, step, budget.attachment.snrs
        self._sensitivity = from_db(sensitivity_db(step))
        self._downlink_gain = from_db(downlink_gain_db(step))
        self._channels = [k.number(channel) for channel in wifi.channels or range(count)] if count > 1 else []
        self._position_m = [where(step.healthy, axis, 0.0) for axis in positions(step)]
        self._budget_db = step.parameters["tx_power_dbm"] - step.parameters["noise_dbm"]
        has_law = step.config.site is None or step.config.site.channel.model == "log-distance"
        self._law = [step.parameters[name] for name in ("path_loss_1m_db", "path_loss_exponent") if has_law]
        self._between_aps = self._measure_access_points(count) if count > 1 else {}

    def _between(self, a_m: list[Value], b_m: list[Value]) -> Value:
        config = self._step.config
        loss_db = between_db(self._k, config.site, config.wifi.frequency_ghz, self._law, a_m, b_m)
        return from_db(self._budget_db - loss_db)

    def _measure_access_points(self, count: int) -> dict[tuple[int, int], Value]:
        k, pairs = self._k, list(combinations(range(count), 2))
        ends, powers = k.table("access point pairs", pairs, int), [k.var(0.0, Scope.ENV) for _ in pairs]
        for index in k.loop(len(pairs)):
            a_m, b_m = (
                [self._step.parameters.element("gnb_positions_m", cell * 3 + axis) for axis in range(3)]
                for cell in ends.row(index, 2)
            )
            power = from_bits(k.max(to_bits(self._between(a_m, b_m)))) * self._downlink_gain
            for n, var in enumerate(powers):
                var.set(power, index == n)
        return {pair: var.now for (a, b), var in zip(pairs, powers, strict=True) for pair in ((a, b), (b, a))}

    def spread(self, cell: Value, own: Emission, ap_emissions: list[Emission]) -> tuple[Chorus, list[Chorus]]:
        """What each robot and each access point hears of the frames that begin now, taken one by one."""
        k, ours = self._k, self._k.robot + FIRST_STATION
        chorus = Chorus(k, own, self._sensitivity, Scope.ROBOT)
        ap_choruses = [Chorus(k, emission, self._sensitivity, Scope.ENV) for emission in ap_emissions]

        def source_below(last: Value | int) -> Value:
            aps = [where((x.word != 0) & (last > n + 1), n + 1, 0) for n, x in enumerate(ap_emissions)]
            return reduce(maximum, aps, k.max(where((own.word != 0) & (ours < last), ours, 0)))

        source = k.var(source_below(_MOST_SOURCES), Scope.ENV)
        for _ in k.loop_while(lambda _: source > 0, _MOST_SOURCES):
            is_ours, is_station, ap = ours == source, source >= FIRST_STATION, source - 1

            def told(x: Value, is_ours: Value = is_ours) -> Value:
                """The sending robot's value."""
                return from_bits(told(to_bits(x))) if x.dtype is float else k.sum(where(is_ours, x, 0))

            emission = Emission(
                where(is_station, told(own.word), of_cell(ap, [x.word for x in ap_emissions]))
            )
            at_aps = [told(self._snrs[n]) for n in range(len(ap_emissions))]
            power = k.var(where(is_station, at_aps[0], self._snrs[ap] * self._downlink_gain))
            for _ in k.when(is_station & k.given("poses")):
                power.set(self._between(self._position_m, [*map(told, self._position_m)]))
            power.set(0.0, is_ours)
            if self._channels:
                channel = of_cell(where(is_station, told(cell), ap), self._channels)
                power.set(0.0, of_cell(cell, self._channels) != channel)
                for n, own_channel in enumerate(self._channels):
                    others = [
                        self._between_aps.get((n, other), k.lift(0.0, float)) for other in range(len(at_aps))
                    ]
                    at_aps[n] = where(
                        own_channel == channel, where(is_station, at_aps[n], of_cell(ap, others)), 0.0
                    )
            chorus.add(source.now, emission, power.now)
            for ap_chorus, at_ap in zip(ap_choruses, at_aps, strict=True):
                ap_chorus.add(source.now, emission, at_ap)
            source.set(source_below(source.now))
        return chorus, ap_choruses
