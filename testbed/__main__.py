"""`python -m testbed create|remove NAME`: a site's containers, for molecule and by hand."""

import argparse

from .site import Site

parser = argparse.ArgumentParser("python -m testbed")
parser.add_argument("action", choices=["create", "remove"])
parser.add_argument("name")
parser.add_argument("suites", nargs="*", help="a Debian suite for each container")
parser.add_argument("--converted", help="have llama.cpp make the model: glm-5 or glm-5.3")
arguments = parser.parse_args()
if arguments.action == "create":
    print(Site(arguments.name).create(*arguments.suites, converted=arguments.converted).inventory)
else:
    Site(arguments.name).remove()
