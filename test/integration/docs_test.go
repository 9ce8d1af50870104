package integration

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var repository = os.DirFS("../..")

// files returns the text of every file with the given extension, by path.
func files(t *testing.T, extension string) map[string]string {
	texts := map[string]string{}
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, _ fs.DirEntry, err error) error {
		if err == nil && path.Ext(name) == extension {
			var text []byte
			text, err = fs.ReadFile(repository, name)
			texts[name] = string(text)
		}
		return err
	}))
	require.NotEmpty(t, texts)
	return texts
}

var comment = regexp.MustCompile(`(?m)(^|\s)// .*$`)

func bare(code string) string {
	return strings.Join(strings.Fields(comment.ReplaceAllString(code, "")), " ")
}

func TestEverySnippetInTheManualIsCompiledCode(t *testing.T) {
	var code string
	for _, text := range files(t, ".go") {
		code += bare(text)
	}
	for name, text := range files(t, ".md") {
		for _, snippet := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(text, -1) {
			for paragraph := range strings.SplitSeq(snippet[1], "\n\n") {
				if !strings.Contains(code, bare(paragraph)) {
					t.Errorf("%s shows code that is in no Go file:\n%s", name, paragraph)
				}
			}
		}
	}
}

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	pages := files(t, ".md")
	for name, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)#?([^):]*)\)`).FindAllStringSubmatch(text, -1) {
			target := path.Join(path.Dir(name), link[1])
			_, err := fs.Stat(repository, target)
			assert.NoError(t, err, name)
			if heading := strings.ReplaceAll(link[2], "-", " "); heading != "" {
				assert.Regexp(t, "(?im)^#+ "+heading+"$", pages[target], name)
			}
		}
	}
}

func TestEveryMetricInTheManualExists(t *testing.T) {
	collector := files(t, ".go")["promcistern/promcistern.go"]
	for _, metric := range regexp.MustCompile(`\bcistern_(\w+)`).FindAllStringSubmatch(files(t, ".md")["docs/metrics.md"], -1) {
		assert.Contains(t, collector, `{"`+metric[1]+`",`)
	}
}
