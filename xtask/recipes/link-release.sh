#!/bin/bash
# The linker of the release for $RELEASE_MACHINE. It does two things that rustc cannot be asked for.
set -eu
tool=$RELEASE_MACHINE-linux-gnu
arguments=()
for argument; do
  case $argument in
    # For aarch64, rustc takes static to mean a fixed address, although its code and glibc need none.
    -no-pie) continue ;;
    -static) argument=-static-pie ;;
    # A panic aborts, yet with LTO rustc always writes a megabyte of unwind tables. libgcc must keep its own, or
    # RUST_BACKTRACE=1 would have it abort at the first error.
    *.rcgu.o) "$tool-objcopy" --remove-section=.eh_frame "$argument" ;;
  esac
  arguments+=("$argument")
done
exec "$tool-gcc" "${arguments[@]}"
