from tfhooks_profile.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
