"""Marks the configurations of terms that use the network, so that it can be built before any of them."""


class StepsNetwork:
    pass


class UsesUplink:
    pass


class UsesDownlink:
    pass
