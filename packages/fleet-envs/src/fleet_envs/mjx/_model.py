"""The fleet as a MuJoCo model: spheres on two slide joints, without gravity or contacts."""

import mujoco

from fleet_envs.tasks._physics import MASS_KG, RADIUS_M, substeps
from fleet_envs.tasks._protocol import Task


def fleet_model(task: Task) -> mujoco.MjModel:
    """A model whose `qpos` and `ctrl`, reshaped to [R, 2], are positions (m) and target velocities (m/s)."""
    robots, (_, substep_s) = range(task.num_robots), substeps(task.control_step_ms)
    bodies = "".join(
        f"""<body name="robot{r}" pos="0 0 {task.robot_height_m}">
              <joint name="x{r}" type="slide" axis="1 0 0"/>
              <joint name="y{r}" type="slide" axis="0 1 0"/>
              <geom type="sphere" size="{RADIUS_M}" mass="{MASS_KG}" contype="0" conaffinity="0"/>
            </body>"""
        for r in robots
    )
    actuators = "".join(f'<velocity joint="{axis}{r}" kv="20"/>' for r in robots for axis in "xy")
    return mujoco.MjModel.from_xml_string(
        f"""<mujoco model="{task.id}">
              <option timestep="{substep_s}" gravity="0 0 0" integrator="implicitfast">
                <flag contact="disable"/>
              </option>
              <worldbody>{bodies}</worldbody>
              <actuator>{actuators}</actuator>
            </mujoco>"""
    )
