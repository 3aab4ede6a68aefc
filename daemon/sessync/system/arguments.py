"""The arguments of another process."""


def command_of(pid: int) -> list[str]:
    """Empty if it has ended, or may not be read."""
    import psutil

    try:
        return psutil.Process(pid).cmdline()
    except psutil.Error:
        return []
