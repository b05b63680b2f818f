package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const readme = "../../README.md"

// manualPages returns the text of each page by its path.
func manualPages(t *testing.T) map[string]string {
	paths, err := filepath.Glob("../../docs/*.md")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no pages (%v)", err)
	}
	pages := map[string]string{}
	for _, path := range append(paths, readme, "../../CHANGELOG.md") {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		pages[path] = string(text)
	}
	return pages
}

// hasAnchor reports whether a heading of page has that anchor, as GitHub makes them.
func hasAnchor(page, anchor string) bool {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, match := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		if strings.ReplaceAll(words, " ", "-") == anchor {
			return true
		}
	}
	return false
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages := manualPages(t)
	link := regexp.MustCompile(`\]\(([^:)#]*)#?([^:)]*)\)`)
	for path, page := range pages {
		for _, match := range link.FindAllStringSubmatch(page, -1) {
			target, anchor := path, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", path, err)
			} else if anchor != "" && !hasAnchor(pages[target], anchor) {
				t.Errorf("%s: %s has no heading for #%s", path, target, anchor)
			}
		}
		if name := strings.TrimPrefix(path, "../../"); path != readme && !strings.Contains(pages[readme], "]("+name) {
			t.Errorf("the README has no link to %s", name)
		}
	}
}

func TestTheManualsCommandsAndFlagsExist(t *testing.T) {
	// A command follows a backquote, a prompt or a pipe, and ends where the shell or the quote ends it.
	command := regexp.MustCompile("(?m)(?:`|^[$] |^[^|\n]+[|] )rdmad ([^`|&#\n]+)")
	found := false
	for path, page := range manualPages(t) {
		for _, match := range command.FindAllStringSubmatch(page, -1) {
			found = true
			own, _, _ := strings.Cut(match[1], " -- ")
			root := (&app{}).rootCommand()
			root.InitDefaultHelpCmd()
			cmd, args, err := root.Find(strings.Fields(own))
			if err != nil {
				t.Errorf("%s: rdmad %s: %v", path, own, err)
				continue
			}
			for _, arg := range args {
				if name, isFlag := strings.CutPrefix(arg, "--"); isFlag && cmd.Flag(name) == nil {
					t.Errorf("%s: %s has no flag %s", path, cmd.CommandPath(), arg)
				}
			}
		}
	}
	if !found {
		t.Error("found no command in the manual")
	}
}

func TestTheReadmeShowsWhatTheDemoPrints(t *testing.T) {
	printed, _, _ := rdmad(t, "", "", "demo")
	_, rest, _ := strings.Cut(manualPages(t)[readme], "rdmad demo")
	_, rest, _ = strings.Cut(rest, "\n")
	shown, _, _ := strings.Cut(rest, "```")
	if shown == "" || !strings.HasPrefix(printed, shown) {
		t.Errorf("the README shows\n%s\nbut the demo prints\n%s", shown, printed)
	}
}
