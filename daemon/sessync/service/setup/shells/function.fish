# sessync: fetch a session's newest state before `claude --continue` or `--resume`.

# A `claude` that was defined earlier, as by `alias`, still starts Claude.
if not functions --query claude
    function sessync_start
        command claude $argv
    end
else if not functions claude | string match --quiet '*sessync_start*'
    functions --erase sessync_start
    functions --copy claude sessync_start
end

function claude --description 'Claude Code, with the newest sessions of every host'
    set --local extra
    set --local fetched 0
    if not contains -- "$argv[1]" mcp plugin plugins
        for arg in $argv
            switch $arg
                case --
                    break
                case --continue --resume '--resume=*' -c -cp -pc '-r*' '-pr*'
                    set --local out --piped
                    isatty stdout; and set out --terminal
                    # env gives a status where a missing program would give a trace.
                    set extra (env @FETCH@ $out -- $argv </dev/null)
                    set fetched $status
                    break
            end
        end
    end
    if test $fetched -eq 130
        return 130
    else if test $fetched -ne 0
        echo 'warning: sessync failed, so this session may be behind. Run `sessync doctor`.' >&2
        set extra
    end
    sessync_start $extra $argv
end
