"""Evaluation and training for the simulators in torch: the kinematic one and Isaac Lab."""
