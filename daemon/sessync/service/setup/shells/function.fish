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
    set --local resumes
    set --local code
    set --local rest
    set --local is_value
    set --local is_text
    for arg in $argv
        if test -n "$is_value$is_text"
            set is_value
            set --append rest $arg
            continue
        end
        switch $arg
            case --code --no-code # These are sessync's, and Claude would refuse them.
                set code $arg
                continue
            case --continue --resume '--resume=*' -c -cp -pc '-r*' '-pr*'
                set resumes 1
            case @TAKE_TEXT@
                set is_value 1
            case --
                set is_text 1
        end
        set --append rest $arg
    end
    if test -z "$resumes"; or contains -- "$argv[1]" mcp plugin plugins
        sessync_start $argv
        return
    end
    set --local out --piped
    isatty stdout; and set out --terminal
    # env gives a status where a missing program would give a trace.
    set --local extra (env @FETCH@ $out $code -- $rest </dev/null)
    set --local fetched $status
    if test $fetched -eq 130
        return 130
    else if test $fetched -ne 0
        echo 'warning: sessync failed, so this session may be behind. Run `sessync doctor`.' >&2
        set extra
    end
    sessync_start $extra $rest
end
