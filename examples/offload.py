"""Eight robots stream frames and joints over 5G to one GPU, which batches them and returns action chunks."""

import torch

from net_core import EdgeConfig, Mailboxes, NRConfig, StreamConfig

R, CHUNK = 8, 16
streams = (
    StreamConfig("camera", size_bytes=8_000, rate_hz=10, queue_policy="keep_newest"),  # small JPEGs
    StreamConfig("joints", size_bytes=200, rate_hz=100, priority=0),
    StreamConfig("actions", direction="downlink"),  # as large as its payload
)
edge = EdgeConfig(request="camera", reply="actions", latency_ms=40, item_ms=2, batch_size=8, max_wait_ms=10)
examples = {"camera": torch.zeros(3, 32, 32), "joints": torch.zeros(7), "actions": torch.zeros(CHUNK, 7)}
config = NRConfig(control_step_ms=20, streams=streams, edge=edge)
net = Mailboxes("L2", 1, R, "cpu", config, streams=examples)

torch.manual_seed(0)
policy = torch.nn.Sequential(torch.nn.Flatten(2), torch.nn.LazyLinear(CHUNK * 7))
poses, joints, round_trips_s, dry = 5 + 20 * torch.rand(1, R, 2), torch.zeros(1, R, 7), [], []
for _ in range(500):
    frames = torch.rand(1, R, 3, 32, 32)
    # The answer is posted with its frame, and reaches the robot when that frame's round trip ends.
    chunks = policy(frames).view(1, R, CHUNK, 7)
    net.step(poses, streams={"camera": frames, "joints": joints, "actions": chunks})

    mail, index = net.read("actions"), net.age_steps("actions").long()  # skips the actions already past
    joints += 0.02 * mail.payload[0, range(R), index[0].clamp(max=CHUNK - 1)]
    round_trips_s.append(mail.delay_s[mail.fresh])
    dry.append(index >= CHUNK)

median_ms, p99_ms = 1000 * torch.cat(round_trips_s).quantile(torch.tensor([0.5, 0.99]))
print(f"From frame to action: {median_ms:.0f} ms (median), {p99_ms:.0f} ms (99th percentile)")
print(f"Chunks ran dry in {torch.cat(dry).float().mean():.1%} of the steps")
print(f"The server's joints are {1000 * net.read('joints').age_s.mean():.0f} ms old")
