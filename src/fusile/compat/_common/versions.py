"""Which era of a framework its dialect follows."""

_ERAS = {  # the first is the default
    "chainer": ["7.8"],
    "mxnet": ["1.9"],
    "nnabla": ["1.39"],
    "torch": ["0.3", "0.2", "0.1"],
}

chosen = {name: eras[0] for name, eras in _ERAS.items()}


def era(name: str, version: str | None) -> str:
    eras = _ERAS.get(name, [""])
    found = eras[0] if version is None else ".".join(str(version).split(".")[:2])
    if found not in eras:
        choices = f"the versions {', '.join(eras)}" if any(eras) else "no versions"
        raise ValueError(f"the {name} dialect has {choices}; got {version!r}")
    return found
