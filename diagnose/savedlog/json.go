package savedlog

import (
	"bytes"
	"encoding/json"
	"strconv"
)

// isJSON reports whether line is an object, or a line of one that is printed with indents.
func isJSON(line []byte) bool {
	if len(line) == 0 {
		return false
	}
	switch line[0] {
	case '{', '}':
		return true
	case '[':
		return hasPrefix(line, `[{"`)
	case '"':
		_, rest := cutString(line)
		return hasPrefix(trimLeft(rest), ":")
	}
	return false
}

// readJSON takes the fields of text up to the end of an object. It returns what follows
// that, and whether there was one.
//
// A decoder cannot do this: an entry is wanted with its line's number, and people cut,
// wrap and grep such files.
func (r *record) readJSON(text []byte, number int) (rest []byte, ended bool) {
	for len(text) > 0 {
		switch text[0] {
		case '}':
			return text[1:], true
		case '"':
			key, rest := cutString(text)
			rest = trimLeft(rest)
			if hasPrefix(rest, ":") {
				key = key[1 : len(key)-1]
				if r.line != 0 && r.line != number && isMessageKey(key) { // grep has left the braces out.
					return text, true
				}
				var value []byte
				value, rest = cutValue(trimLeft(rest[1:]))
				r.set(key, value, number)
			}
			text = rest
		default:
			text = text[1:]
		}
	}
	return nil, false
}

// cutString cuts the JSON string that text starts with, quotes included.
func cutString(text []byte) (quoted, rest []byte) {
	for end := 1; ; {
		next := bytes.IndexByte(text[end:], '"')
		if next < 0 {
			return text, nil
		}
		end += next + 1
		backslashes := 0
		for text[end-2-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return text[:end], text[end:]
		}
	}
}

// cutValue cuts and decodes a string, a number, or the array of bytes that journalctl
// prints for text with control characters. It leaves any other value in rest.
func cutValue(text []byte) (value, rest []byte) {
	switch {
	case len(text) == 0:
		return nil, nil
	case text[0] == '"':
		quoted, rest := cutString(text)
		return unquote(quoted), rest
	case text[0] == '[':
		rest = bytes.TrimLeft(text[1:], "0123456789, ")
		for number := range bytes.SplitSeq(text[1:len(text)-len(rest)], []byte(",")) {
			if c, err := strconv.ParseUint(string(bytes.TrimSpace(number)), 10, 8); err == nil {
				value = append(value, byte(c))
			}
		}
		return value, rest
	}
	rest = bytes.TrimLeft(text, "0123456789.")
	return text[:len(text)-len(rest)], rest
}

// unquote decodes a JSON string. One that is cut short or malformed keeps its escapes.
func unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') >= 0 {
		var plain string
		if json.Unmarshal(quoted, &plain) == nil {
			return []byte(plain)
		}
	}
	if len(quoted) > 1 && quoted[len(quoted)-1] == '"' {
		return quoted[1 : len(quoted)-1]
	}
	return quoted[1:]
}
