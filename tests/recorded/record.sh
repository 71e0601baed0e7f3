#!/bin/bash
# Makes the profiles in this directory, as root, with the `lineheat` in PATH. README.md says what each holds.
# Usage: record.sh [NAME]...    With no name, it makes them all.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
work=/tmp/recorded
export DEBUGINFOD_URLS='' HOME=$work
as_user=(setpriv --reuid=65534 --regid=65534 --clear-groups)

mkdir -m 777 $work
trap 'rm -rf $work' EXIT
cd $work
cp "$here"/../programs/{a.c,branches.c,callers.c,gains.c,phases.c,versions.c} .
cp "$(command -v lineheat)" lineheat
PATH=$work:$PATH
gcc -g -O2 a.c -o p
gcc -g branches.c -o branches -pthread
gcc -g -O2 -fomit-frame-pointer callers.c -o callers -pthread
gcc -w -g -O1 -fopenmp -pthread gains.c -o gains -lutil
gcc -g -O1 phases.c -o phases -pthread
gcc -g -O2 versions.c -o old
mkdir new
(printf '\n\n/* news */\n' && sed 's/i < 200000/i < 1000000/' versions.c) > new/versions.c
(cd new && gcc -g -O2 versions.c -o new)
in_the_kernel='./p 300; dd if=/dev/zero of=/dev/null bs=1M count=30000'

record() {
    local save=(--save "$1.lineheat")
    case $1 in
    callers) lineheat "${save[@]}" -g -- ./callers split ;;
    gains-hogs) lineheat record "${save[@]}" -- taskset -c 0 ./gains hogs ;;
    gains-*) lineheat record "${save[@]}" -- ./gains "${1#gains-}" ;;
    phases) lineheat "${save[@]}" -- ./phases time ;;
    two-events) lineheat "${save[@]}" -e 'timer.profile,page-faults.sample(10)' -c './phases faults; ./phases time' ;;
    short-times) lineheat times "${save[@]}" -f classify -- ./branches 300 ;;
    version-1) lineheat "${save[@]}" -- ./old ;;
    version-2) (cd new && lineheat --save "../$1.lineheat" -e 'timer.hz(500)' -- ./new) ;;
    version-1-faults) lineheat "${save[@]}" -e page-faults -- ./old ;;
    spin-300-[abc]) lineheat "${save[@]}" -- ./p 300 ;;
    spin-600) lineheat "${save[@]}" -- ./p 600 ;;
    kernel-unseen) "${as_user[@]}" lineheat "${save[@]}" -p -c "$in_the_kernel" ;;
    kernel-seen) lineheat "${save[@]}" -c "$in_the_kernel" ;;
    steady-runs) lineheat record "${save[@]}" --repeat 5 -c './p 40' ;;
    one-slow-run) lineheat record "${save[@]}" --repeat 5 -c 'test -e once || { touch once; sleep 1; }; ./p 40' ;;
    added-sleep) lineheat record "${save[@]}" --repeat 5 -c './p 40; sleep 0.4' ;;
    *) echo "no recipe for $1" >&2 && exit 2 ;;
    esac
    install -m 644 "$1.lineheat" "$here"
}

if [ $# = 0 ]; then
    for file in "$here"/*.lineheat; do
        set -- "$@" "$(basename "$file" .lineheat)"
    done
fi
for name; do
    record "$name"
done
