"""Run by gcloud's own Python: parses each command line on stdin, and executes none.

Prints, for each, the values that gcloud's parser found, or null if it refused the line.
"""

import json
import sys


def main(library):
    sys.path[:0] = [f"{library}/third_party", library]
    from googlecloudsdk import gcloud_main

    parser = gcloud_main.CreateCLI([]).top_element._parser
    results = []
    for line in json.load(sys.stdin):
        try:
            results.append(parser.parse_args(line[1:]).GetSpecifiedArgs())
        except SystemExit:
            results.append(None)
    print(json.dumps(results, default=str))


if __name__ == "__main__":
    main(sys.argv[1])
