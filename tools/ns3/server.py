"""Serves ns-3's Wi-Fi as the level WIFI of fleetnet's protocol, with a process for each environment."""

import argparse
import signal
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from cell import Ns3Error, program
from episode import Episode, check_config
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import ServerConnection, unix_serve

from net_core._config.checks import check_choice, check_whole
from net_core._config.plain import config_from_dict
from net_core._runtime.schema import seed_words
from net_core._tools.server.listener import unix_listener
from net_core._tools.server.session import MIB, Hosting, Result, Session, _env_ids

HOSTING = Hosting("cpu", "auto", 256 * MIB)
MAX_ENVS, MAX_ROBOTS = 64, 128


class Ns3Session(Session):
    """net-core's own engine declares the ports and checks the inputs, but never takes a step."""

    def __init__(self) -> None:
        super().__init__(HOSTING)
        self._episodes: list[Episode] = []
        self._failure: Ns3Error | None = None

    def hello(self, protocol: Any) -> Result:
        return super().hello(protocol) | {"revisions": {"WIFI": 0}}

    def open(self, level: Any, num_envs: Any, num_robots: Any, config: Any = None, **more: Any) -> Result:
        check_choice("level", level.upper() if isinstance(level, str) else level, ("WIFI",))
        check_whole("num_envs, each a process of ns-3,", num_envs, 1, MAX_ENVS)
        check_whole("num_robots", num_robots, 1, MAX_ROBOTS)
        check_config(config_from_dict({} if config is None else config))
        reply = super().open(level, num_envs, num_robots, config, **more)
        self._env_offset = more.get("env_offset", 0)
        self._seeds = [self._sequence(env, more.get("seed", 0)) for env in range(num_envs)]
        self._episodes = [self._episode(env) for env in range(num_envs)]
        self._pending = np.zeros(num_envs, bool)
        self._stepped = np.zeros(num_envs, bool)
        return reply | {"revision": 0, "backend": "ns-3.44"}

    def _sequence(self, env: int, seed: int) -> np.random.SeedSequence:
        return np.random.SeedSequence([*(word % 2**32 for word in seed_words(seed)), self._env_offset + env])

    def _episode(self, env: int) -> Episode:
        random = np.random.default_rng(self._seeds[env].spawn(1)[0])
        return Episode(self._net.config, self._net.num_robots, random)

    def step(self, inputs: Any) -> Result:
        net = self._net
        given = {name: x.numpy() for name, x in net.engine.checked(self._tensors("inputs", inputs)).items()}
        if "poses" not in given:
            raise ValueError("the step has snr_db, but ns-3 needs poses")
        restarts = self._pending | (given.get("reset", False) & self._stepped)
        if self._failure and not restarts.all():
            raise Ns3Error(f"{self._failure} Its episode is lost: reset every environment to go on.")
        for env in np.flatnonzero(restarts):
            self._episodes[env].close()
            self._episodes[env] = self._episode(env)
        self._pending[:], self._stepped[:], self._failure = False, True, None
        outputs = self.blank_outputs()
        steps = [
            episode.step({k: x[env] for k, x in given.items()}, {k: x[env, ...] for k, x in outputs.items()})
            for env, episode in enumerate(self._episodes)
        ]
        try:
            while steps:
                steps = [step for step in steps if next(step, True) is None]
        except Ns3Error as error:
            self._failure = error
            self.close()
            raise Ns3Error(f"{error} Its episode is lost: reset every environment to go on.") from None
        return outputs

    def reset(self, env_ids: Any = None, seed: Any = None) -> None:
        mask = self._net.env_mask(_env_ids(env_ids)).numpy()
        for env in np.flatnonzero(mask) if seed is not None else ():
            self._seeds[env] = self._sequence(int(env), seed)
        self._pending |= mask if seed is not None else mask & self._stepped

    def reset_mask(self, mask: Any) -> None:
        super().reset_mask(mask)  # checks it
        self.reset(mask)

    def counters(self) -> Result:
        super().counters()  # checks that the connection is open
        rows = [episode.counters() for episode in self._episodes]
        return {name: np.array([row[name] for row in rows], np.int32) for name in rows[0]}

    def cell_counters(self) -> Result:
        return {name: x.sum(1, np.int32, keepdims=True) for name, x in self.counters().items()}

    def _refuse(self, **_: Any) -> NoReturn:
        raise ValueError("ns-3 has no state or parameters to read or set: give ranges in the config instead")

    randomize = params = state_dict = load_state_dict = _refuse

    def close(self) -> None:
        for episode in self._episodes:
            episode.close()


def converse(connection: ServerConnection) -> None:
    with closing(Ns3Session()) as session, suppress(ConnectionClosed):
        for request in connection:
            connection.send(session.answer(request))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--socket", type=Path, default=Path("ns3.sock"), help="for you alone (%(default)s)")
    args = parser.parse_args()
    program()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    options = {"origins": [None], "compression": None, "ping_interval": None, "max_size": HOSTING.most_bytes}
    try:
        with (
            unix_listener(args.socket) as (sock, address),
            unix_serve(converse, sock=sock, **options) as server,
        ):
            print(f"Serving on {address}", flush=True)
            server.serve_forever()
    except OSError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
