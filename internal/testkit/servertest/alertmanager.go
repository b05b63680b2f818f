package servertest

import (
	"fmt"
	"net/http"
	"testing"
)

// Alertmanager starts one with the given configuration, and returns its URL once it is ready.
func Alertmanager(t *testing.T, config string) (url string) {
	t.Helper()
	address := "127.0.0.1:" + FreePort(t)
	Start(t, nil, "prometheus-alertmanager", "--config.file="+File(t, config),
		"--web.listen-address="+address, "--storage.path="+t.TempDir(), "--cluster.listen-address=")
	url = "http://" + address
	Await(t, func() error {
		response, err := http.Get(url + "/api/v2/alerts")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %s", url, response.Status)
		}
		return nil
	})
	return url
}
