package module

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/dustin/go-humanize"
)

// line is one line of a Caddyfile, with the block that it opens.
type line struct {
	keyword caddyfile.Token
	args    []caddyfile.Token
	block   []line
}

// readLine reads the line that starts at d's current token.
func readLine(d *caddyfile.Dispenser) line {
	l := line{keyword: d.Token()}
	for d.NextArg() {
		l.args = append(l.args, d.Token())
	}
	for nesting := d.Nesting(); d.NextBlock(nesting); {
		l.block = append(l.block, readLine(d))
	}
	return l
}

// mistake is an error that names the line's file and number.
func (l line) mistake(format string, args ...any) error {
	d := caddyfile.NewDispenser([]caddyfile.Token{l.keyword})
	d.Next()
	return d.Errf(format, args...)
}

// words returns the arguments' text.
func (l line) words() []string {
	var words []string
	for _, arg := range l.args {
		words = append(words, arg.Text)
	}
	return words
}

// option is one kind of line that a block may hold.
type option struct {
	// usage is the keyword and its arguments: <required>, [optional], either
	// ending in ... if it repeats, and last { if the line may open a block.
	usage string
	// repeats allows the line more than once.
	repeats bool
	read    func(line) error
}

func (o option) keyword() string {
	keyword, _, _ := strings.Cut(o.usage, " ")
	return keyword
}

// check holds a line against the option's usage.
func (o option) check(l line) error {
	usage, opensBlock := strings.CutSuffix(o.usage, " {")
	least, most := strings.Count(usage, "<"), strings.Count(usage, " ")
	if strings.Contains(usage, "...") {
		most = math.MaxInt
	}
	switch {
	case len(l.args) < least || len(l.args) > most:
		return l.mistake("wrong number of arguments to %s; write `%s`", o.keyword(), usage)
	case len(l.block) > 0 && !opensBlock:
		return l.mistake("%s takes no block; write `%s`", o.keyword(), usage)
	}
	return nil
}

// readBlock hands each line of the block to its option.
func (l line) readBlock(options ...option) error {
	keywords := make([]string, len(options))
	for i, o := range options {
		keywords[i] = o.keyword()
	}
	seen := make([]bool, len(options))
	for _, inner := range l.block {
		i := slices.Index(keywords, inner.keyword.Text)
		if i < 0 {
			return inner.mistake("unknown option %q in %s; use one of %s", inner.keyword.Text, l.keyword.Text, strings.Join(keywords, ", "))
		}
		if seen[i] && !options[i].repeats {
			return inner.mistake("%s is given twice in this %s block; keep one", inner.keyword.Text, l.keyword.Text)
		}
		seen[i] = true
		if err := options[i].check(inner); err != nil {
			return err
		}
		if err := options[i].read(inner); err != nil {
			return err
		}
	}
	return nil
}

func flagOption(keyword string, into *bool) option {
	return option{usage: keyword, read: func(line) error {
		*into = true
		return nil
	}}
}

func textOption[T ~string](usage string, into *T) option {
	return option{usage: usage, read: func(l line) error {
		*into = T(l.args[0].Text)
		return nil
	}}
}

func listOption(usage string, into *[]string) option {
	return option{usage: usage, repeats: true, read: func(l line) error {
		*into = append(*into, l.words()...)
		return nil
	}}
}

func countOption(keyword string, into *int) option {
	return option{usage: keyword + " <number>", read: func(l line) (err error) {
		if *into, err = strconv.Atoi(l.args[0].Text); err != nil || *into < 1 {
			return l.mistake("%s cannot be %q; use a whole number from 1 up", keyword, l.args[0].Text)
		}
		return nil
	}}
}

func durationOption(keyword string, into *caddy.Duration) option {
	return option{usage: keyword + " <duration>", read: func(l line) error {
		duration, err := caddy.ParseDuration(l.args[0].Text)
		if err != nil || duration <= 0 {
			return l.mistake("%s cannot be %q; use a duration above zero, such as 500ms or 30s", keyword, l.args[0].Text)
		}
		*into = caddy.Duration(duration)
		return nil
	}}
}

func sizeOption(keyword string, into *int64) option {
	return option{usage: keyword + " <size>", read: func(l line) error {
		size, err := humanize.ParseBytes(l.args[0].Text)
		if err != nil || size == 0 || size > math.MaxInt64 {
			return l.mistake("%s cannot be %q; use a size above zero, such as 256MiB", keyword, l.args[0].Text)
		}
		*into = int64(size)
		return nil
	}}
}

func choiceOption[T ~string](keyword string, into *T, choices ...T) option {
	words := make([]string, len(choices))
	for i, choice := range choices {
		words[i] = string(choice)
	}
	return option{usage: keyword + " <" + strings.Join(words, "|") + ">", read: func(l line) error {
		if *into = T(l.args[0].Text); !slices.Contains(choices, *into) {
			return l.mistake("%s cannot be %q; use %s", keyword, *into, strings.Join(words, " or "))
		}
		return nil
	}}
}
