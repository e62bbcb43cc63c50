#!/bin/bash
# The linker of the aarch64 release. For this target, rustc cannot ask for a static program that is also
# position-independent, although its code and glibc allow one.
set -eu
arguments=()
for argument; do
  case $argument in
    -no-pie) ;;
    -static) arguments+=(-static-pie) ;;
    *) arguments+=("$argument") ;;
  esac
done
exec aarch64-linux-gnu-gcc "${arguments[@]}"
