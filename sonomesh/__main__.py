import sys

from sonomesh.shadowing import refuse_shadowed

if __name__ == "__main__":
    try:  # `python -m` searches the current folder first
        refuse_shadowed("simulator", "binaural_robot")
    except ImportError as error:
        sys.exit(str(error))

    from sonomesh.cli import main

    main()
