"""The link between an environment and its policy, on which every wrapper stands."""
