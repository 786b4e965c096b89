"""The program's entry. It imports nothing up front, so that Ctrl-C is quiet while the commands load too."""


def main() -> None:
    try:
        from estimand.cli import main as commands

        commands.main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None


if __name__ == "__main__":
    main()
