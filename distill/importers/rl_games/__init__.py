"""rl_games, which IsaacGymEnvs, Isaac Lab and Aerial Gym train with."""
