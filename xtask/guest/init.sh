#!/bin/busybox sh
# shellcheck shell=dash disable=SC2086
# The first process of `cargo xtask test-kernel`. It sets the stage for the architecture's checks.
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp /etc
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
chmod 1777 /tmp
chmod 755 /
cd /tmp || poweroff -f
echo 'user:x:1000:1000::/tmp:/bin/sh' > /etc/passwd
uname -sr

failed=''
# verdict NAME COMMAND...: the command, which looks at out.txt and out.json, succeeds.
verdict() {
    name=$1
    shift
    if "$@"; then
        echo "ok: $name"
    else
        echo "FAILED: $name"
        cat out.txt out.json
        failed=yes
    fi
}

# run COMMAND...: keeps what it prints in out.txt.
run() {
    rm -f out.json
    "$@" > out.txt 2>&1
}

# shows LINE PATTERN: that line has hits, and the output or JSON holds PATTERN.
shows() {
    grep -q "^[0-9]\{7,\} .*$1" out.txt && grep -q "$2" out.txt out.json
}

# check NAME LINE PATTERN COMMAND...
check() {
    name=$1 line=$2 pattern=$3
    shift 3
    run "$@"
    verdict "$name" shows "$line" "$pattern"
}

# says NAME PATTERN COMMAND...: the output holds PATTERN.
says() {
    name=$1 pattern=$2
    shift 2
    run "$@"
    verdict "$name" grep -q "$pattern" out.txt
}

# has_whole_stacks PATTERN: in the profile called saved, 95% of the stacks in user code are whole, and
# some hold PATTERN.
has_whole_stacks() {
    lineheat export saved --format folded -o - > out.txt
    awk -v pattern="$1" '
        /^.kernel/ { next }
        { all += $NF }
        /^.cut/ { truncated += $NF; print "    " $0; next }
        $0 ~ pattern { wanted += $NF }
        END {
            print "    " wanted + 0 " wanted and " truncated + 0 " truncated of " all
            exit !(wanted > 0 && truncated <= 0.05 * all)
        }' out.txt
}

# go_stacks PATTERN PROGRAM WORKLOAD: the workload of switches.go has whole stacks.
go_stacks() {
    rm -f saved
    run lineheat -p -g --save saved -- "$2" "$3" "$go_milliseconds"
    verdict "the stacks of $2 $3" has_whole_stacks "^runtime.goexit;.*$1"
    rm -f saved
}

check_go_stacks() {
    go_milliseconds=$1
    for age in old new; do
        go_stacks 'main.readClock;time.Now;.*clock_gettime' $age-go clock
        go_stacks 'main.allocate;.*runtime.systemstack;' $age-go allocate
        go_stacks 'main.growStack;main.descend;.*runtime.morestack;runtime.newstack' $age-go grow
        go_stacks 'main.signalSelf;.*runtime.sigtramp;' $age-go signal
        go_stacks 'main.callC;.*runtime.asmcgocall;.*compute' $age-cgo c
        go_stacks 'main.callThroughC;.*;call_back;.*;call_back;.*main.readClock' $age-cgo callback
    done
}

# The goroutines of tasks.go wait on their own lines, and name their wakers. lineheat reads a wait's stack while the
# wait lasts, and under emulation it needs seconds to catch up with the program's start. So each mode runs eight times.
check_goroutines() {
    for age in old new; do
        check "a goroutine's sleep, with the $age Go" 'sleeping line' '"task sleep":' \
            $profile --wall --focus /src -- $age-tasks sleep sleep sleep sleep sleep sleep sleep sleep
        check "a goroutine's waker, with the $age Go" 'holding line' '"woken_by":\[{"file":"[^"]*/tasks.go"' \
            $profile --wall --focus /src -- $age-tasks mutex mutex mutex mutex mutex mutex mutex mutex
    done
}

export printing='-p -w 0 --source-dir /src --json out.json'
export profile="lineheat $printing"
# shellcheck source=/dev/null
. /checks.sh

[ -n "$failed" ] || echo "every check passed on Linux $(uname -r | cut -d. -f1,2) $(uname -m)"
poweroff -f
