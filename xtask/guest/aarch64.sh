# shellcheck shell=dash disable=SC2154,SC2086
# qemu emulates the counters of cycles and instructions, so shares can be checked here.

# Emulated interrupts are slow, and the kernel would lower its highest rate for that.
sysctl -qw kernel.perf_cpu_time_max_percent=0

# The margin of the line that holds the text.
hits() { awk -v text="$1" '/^[0-9]+ / && index($0, text) { sub(/^0+/, ""); hits += $1 } END { print hits + 0 }' out.txt; }

is_split() {
    most=$(hits 'three quarters') rest=$(hits 'one quarter')
    permille=$((1000 * most / (most + rest + 1)))
    echo "    $((permille / 10)).$((permille % 10))% to $(((1000 - permille) / 10)).$(((1000 - permille) % 10))%"
    [ $permille -gt 660 ] && [ $permille -lt 840 ] && ! grep -q warning: out.txt
}

for event in cycles instructions 'cycles.sample(1000003)' 'instructions.sample(1000003)' cycles:u instructions:upp; do
    run $profile -e "$event" -- split 2500
    verdict "75 to 25 on $event" is_split
done
sysctl -qw kernel.perf_event_paranoid=2
run su user -c "$profile -e instructions -- split 2500"
verdict '75 to 25 for an ordinary user' is_split

# Nine in ten stacks are whole.
reaches_main() {
    lineheat export saved --format folded -o - > out.txt
    awk '{ all += $NF } /main;outer;inner/ { whole += $NF } END { exit !(whole > 0.9 * all) }' out.txt
}
for program in split signed; do
    run $profile -g -e cycles --save saved -- $program 500
    verdict "the stacks of $program" reaches_main
    rm saved
    run su user -c "$profile -g --save saved -- $program 500"
    verdict "the stacks of $program, without BPF" reaches_main
    rm saved
    check "the lines of $program are counted" 'pausing line' '"calls":50' \
        lineheat times $printing -f inner --every-line -- $program 50 briefly
    for collector in preload uprobe; do
        check "the allocations of $program, by $collector" 'allocating line' '"allocations":50' \
            lineheat heap -g --collector $collector --metric allocations --save saved $printing -- $program 50 briefly
        verdict "their stacks" reaches_main
        rm saved
    done
done
cp /bin/app .
# The last two of its children come from a static shell.
check 'allocations after vfork and exec' 'in the child' '"allocations":14' lineheat heap $printing -- ./app
says 'a stub has its name' 'strlen@plt' $profile -- split 20000000 calls
check 'a wait and its waker' 'holding line' '"woken_by":\[{"file":"[^"]*/waits.c"' \
    $profile --wall --focus /src -- waits mutex
check 'a reason to wait' 'sleeping line' '"reasons":{"clock_nanosleep"' $profile --wall --focus /src -- waits
check_go_stacks 400
check_goroutines

# Twelve events share seven counters. Each must still come to what one counts alone. They have periods,
# since a frequency starts at a period of 1, and so many emulated interrupts would leave the guest no time.
total() { sed 's/"lines".*//' out.json | grep -o '"total":[0-9]*' | head -n 1 | cut -d: -f2; }
run $profile -e 'cycles.sample(3000000)' -- split 2500
alone=$(total)
is_scaled() {
    each=$(sed -n 's/.*warning: .* stands for about \([0-9]*\) events.*/\1/p' out.txt | head -n 1)
    percent=$((100 * $(total) * ${each:-0} / (alone * 3000000)))
    echo "    $percent% of what one counts alone"
    [ $percent -gt 85 ] && [ $percent -lt 115 ]
}
crowd=$(seq -s , 3000000 3000011 | sed 's/[0-9][0-9]*/cycles.sample(&)/g')
run $profile -e "$crowd" -- split 2500
verdict 'events that take turns' is_scaled
rm out.json
run su user -c "$profile -e '$crowd' -- split 2500"
verdict 'events that take turns on threads' is_scaled
