# shellcheck shell=sh
# Reads "add GROUP" and "drop GROUP" lines until the server closes its end or dies. Then it kills the process groups
# that are left and removes the folder $1.
trap '' HUP INT TERM
groups=' '
while read -r action group; do
    case $action:$groups in
        add:*) groups="$groups$group " ;;
        drop:*" $group "*) groups="${groups%% "$group" *} ${groups#* "$group" }" ;;
    esac
done
for group in $groups; do
    kill -s KILL -- "-$group"
done
# A dying process may still add a file.
rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }
