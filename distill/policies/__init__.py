"""Networks, observation statistics and the policy file."""
