<!-- A dog-sized robot of 11 kg, made of primitive shapes. Each leg has three position servos. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast" iterations="4" ls_iterations="6"/>

  <visual>
    <headlight ambient="0.45 0.45 0.45" diffuse="0.4 0.4 0.4" specular="0 0 0"/>
    <quality shadowsize="1024" offsamples="0"/>
  </visual>

  <default>
    <joint axis="0 1 0" armature="0.01" damping="0.1"/>
    <!-- The parts collide with the ground, and not with one another. -->
    <geom type="capsule" contype="0" conaffinity="1" rgba="0.25 0.27 0.3 1"/>
    <position kp="35" kv="0.8" forcerange="-24 24"/>
    <default class="abduction"><joint axis="1 0 0" range="-0.7 0.7"/></default>
    <default class="hip"><joint range="-0.8 2.4"/></default>
    <default class="knee"><joint range="-2.6 -0.6"/></default>
    <default class="shell"><geom rgba="0.9 0.55 0.15 1"/></default>
    <default class="motor"><geom type="cylinder" size="0.04" mass="0.6" conaffinity="0"/></default>
    <default class="thigh">
      <geom size="0.02" fromto="0 0 0 0 0 -0.2" mass="0.6" conaffinity="0" rgba="0.9 0.55 0.15 1"/>
    </default>
    <default class="shin"><geom size="0.012" fromto="0 0 0 0 0 -0.17" mass="0.15"/></default>
    <default class="foot"><geom type="sphere" size="0.022" pos="0 0 -0.2" mass="0.05"/></default>
  </default>

  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.6 0.75 0.9" rgb2="1 1 1" width="32" height="192"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.78 0.8 0.78" rgb2="0.66 0.7 0.68"
             width="128" height="128"/>
    <material name="tiles" texture="tiles" texrepeat="2 2" texuniform="true"/>
  </asset>

  <worldbody>
    <geom name="ground" type="plane" size="0 0 0.1" contype="1" conaffinity="0" priority="1"
          friction="0.8" material="tiles" rgba="1 1 1 1"/>
    <body name="trunk" pos="0 0 0.43">
      <freejoint/>
      <light mode="trackcom" pos="1 -1 3" dir="-1 1 -3" diffuse="0.5 0.5 0.5"/>
      <camera name="track" mode="trackcom" pos="0.5 -1.25 0.2" xyaxes="1 0.4 0 -0.08 0.2 1"/>
      <geom class="shell" size="0.065" fromto="-0.17 0 0 0.17 0 0" mass="5"/>
      <geom class="shell" size="0.042" fromto="0.27 0 0.06 0.33 0 0.05" mass="0.35"/>
      <geom class="shell" size="0.03" fromto="0.2 0 0.01 0.26 0 0.06" mass="0.1" conaffinity="0"/>
      <geom size="0.01" fromto="-0.22 0 0.03 -0.31 0 0.1" mass="0.05" conaffinity="0"/>
      <body name="front_left_shoulder" pos="0.18 0.06 0">
        <joint name="front_left_abduction" class="abduction"/>
        <geom class="motor" fromto="0 0 0 0 0.05 0"/>
        <body name="front_left_thigh" pos="0 0.065 0">
          <joint name="front_left_hip" class="hip"/>
          <geom class="thigh"/>
          <body name="front_left_shin" pos="0 0 -0.2">
            <joint name="front_left_knee" class="knee"/>
            <geom class="shin"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_right_shoulder" pos="0.18 -0.06 0">
        <joint name="front_right_abduction" class="abduction"/>
        <geom class="motor" fromto="0 0 0 0 -0.05 0"/>
        <body name="front_right_thigh" pos="0 -0.065 0">
          <joint name="front_right_hip" class="hip"/>
          <geom class="thigh"/>
          <body name="front_right_shin" pos="0 0 -0.2">
            <joint name="front_right_knee" class="knee"/>
            <geom class="shin"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_left_shoulder" pos="-0.18 0.06 0">
        <joint name="rear_left_abduction" class="abduction"/>
        <geom class="motor" fromto="0 0 0 0 0.05 0"/>
        <body name="rear_left_thigh" pos="0 0.065 0">
          <joint name="rear_left_hip" class="hip"/>
          <geom class="thigh"/>
          <body name="rear_left_shin" pos="0 0 -0.2">
            <joint name="rear_left_knee" class="knee"/>
            <geom class="shin"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_right_shoulder" pos="-0.18 -0.06 0">
        <joint name="rear_right_abduction" class="abduction"/>
        <geom class="motor" fromto="0 0 0 0 -0.05 0"/>
        <body name="rear_right_thigh" pos="0 -0.065 0">
          <joint name="rear_right_hip" class="hip"/>
          <geom class="thigh"/>
          <body name="rear_right_shin" pos="0 0 -0.2">
            <joint name="rear_right_knee" class="knee"/>
            <geom class="shin"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position joint="front_left_abduction"/>
    <position joint="front_left_hip"/>
    <position joint="front_left_knee"/>
    <position joint="front_right_abduction"/>
    <position joint="front_right_hip"/>
    <position joint="front_right_knee"/>
    <position joint="rear_left_abduction"/>
    <position joint="rear_left_hip"/>
    <position joint="rear_left_knee"/>
    <position joint="rear_right_abduction"/>
    <position joint="rear_right_hip"/>
    <position joint="rear_right_knee"/>
  </actuator>

  <keyframe>
    <key name="standing" qpos="0 0 0.302 1 0 0 0  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6"/>
  </keyframe>
</mujoco>
