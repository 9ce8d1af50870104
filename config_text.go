package cistern

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/cistern/cistern/internal/parse"
)

// maxSettingText bounds the work that a name or a value can cause.
const maxSettingText = 4096

// Set changes one setting from text, for flags, environments, files and URLs.
//
// The name is a field's, in any letter case, with or without _ or -. Durations need
// a unit, as in "30s", or are "never", or "always" for ValidateAfter. Switches are
// "true" or "false", "yes" or "no", "on" or "off". Strategies are written as in Go,
// "shed(maxwaiters(100, timeout(50ms)))", and the built-in ones print in that form.
// Spaces and quotes around a name or a value are ignored. Quota, Logger and Observer
// can be set only in code.
//
// An error quotes the name as it was given and says what would be right, and c is
// then unchanged. Settings may come in any order, as it is [New] that checks them
// against each other.
func (c *Config) Set(name, value string) error {
	if err := c.set(name, value); err != nil {
		return fmt.Errorf("cistern: setting %s: %w", parse.Quote(name), err)
	}
	return nil
}

func (c *Config) set(name, value string) error {
	if max(len(name), len(value)) > maxSettingText {
		return fmt.Errorf("the text is too long; a name or a value has at most %d bytes", maxSettingText)
	}
	var known []string
	fields, word := reflect.ValueOf(c).Elem(), parse.Word(name)
	for _, field := range reflect.VisibleFields(fields.Type()) {
		if !field.IsExported() {
			continue
		}
		set := c.setter(fields.FieldByIndex(field.Index).Addr().Interface())
		switch named := word == strings.ToLower(field.Name); {
		case named && set == nil:
			return fmt.Errorf("text cannot set it; assign Config.%s in code", field.Name)
		case named:
			return set(value)
		case set != nil:
			known = append(known, field.Name)
		}
	}
	return errors.New("unknown name; the settings are " + strings.Join(known, ", "))
}

// setter takes a pointer to a field of c, and returns the function that sets the
// field from text, or nil if its type has no text form.
func (c *Config) setter(field any) func(text string) error {
	switch field := field.(type) {
	case *string:
		return assignParsed(field, parse.Text)
	case *bool:
		return assignParsed(field, parse.Bool)
	case *int:
		return assignParsed(field, parse.Count)
	case *Strategy:
		return assignParsed(field, parseStrategy)
	case *time.Duration:
		if field == &c.ValidateAfter {
			return assignParsed(field, parseValidateAfter)
		}
		return assignParsed(field, parseTimeLimit)
	}
	return nil
}

func assignParsed[V any](field *V, read func(string) (V, error)) func(string) error {
	return func(text string) error {
		v, err := read(text)
		if err == nil {
			*field = v
		}
		return err
	}
}

func parseValidateAfter(text string) (time.Duration, error) {
	if parse.Word(text) == "always" {
		return Always, nil
	}
	return parseTimeLimit(text)
}

func parseTimeLimit(text string) (time.Duration, error) {
	switch parse.Word(text) {
	case "never":
		return Never, nil
	case "always":
		return 0, fmt.Errorf("%s is only for ValidateAfter; write a duration such as 30s, or never", parse.Quote(text))
	}
	return parse.Duration(text)
}

func parseStrategy(text string) (Strategy, error) {
	name, args, err := parse.Call(text)
	switch {
	case err != nil:
		return nil, err
	case name == "nil" && len(args) == 0:
		return nil, nil
	case name == "block" && len(args) == 0:
		return Block(), nil
	case name == "failfast" && len(args) == 0:
		return FailFast(), nil
	case name == "timeout" && len(args) == 1:
		d, err := parseTimeLimit(args[0])
		return Timeout(d), err
	case name == "shed" && len(args) == 1:
		next, err := parseStrategy(args[0])
		return Shed(next), err
	case name == "maxwaiters" && len(args) == 2:
		n, err := parse.Count(args[0])
		if err != nil {
			return nil, err
		}
		next, err := parseStrategy(args[1])
		return MaxWaiters(n, next), err
	}
	forms := []string{"block()", "failfast()", "timeout(5s)", "maxwaiters(100, timeout(5s))", "shed(timeout(5s))"}
	for _, form := range forms {
		if strings.HasPrefix(form, name+"(") {
			return nil, fmt.Errorf("%s has the wrong number of arguments; write it like %s", parse.Quote(text), form)
		}
	}
	return nil, fmt.Errorf("%s is not a strategy; write one like %s", parse.Quote(text), strings.Join(forms, " or "))
}

// strategyText names a strategy that a built-in one wraps. One that does not print
// itself is shown by its type, since reading its fields could race with its use.
func strategyText(s Strategy) string {
	if _, prints := s.(fmt.Stringer); prints {
		return fmt.Sprint(s)
	}
	return fmt.Sprintf("%T", s)
}
