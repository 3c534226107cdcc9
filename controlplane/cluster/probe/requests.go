package probe

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// maxRequestList is room for about 15,000 requests. A server with more gives no sample.
const maxRequestList = 4 << 20

// readSample finds the age of the oldest request in a server's list of those that it is working on.
func readSample(response *http.Response) model.Probed {
	if response.StatusCode != http.StatusOK {
		return classifyResponse(response.StatusCode, "", model.Requests)
	}
	oldest, err := oldestRequest(http.MaxBytesReader(nil, response.Body, maxRequestList))
	if err != nil {
		return outcome(model.Failed, err)
	}
	return model.Probed{Result: model.Passed, Oldest: oldest}
}

// oldestRequest reads the table of API Priority and Fairness, which has a row for each request
// that waits or runs, but none for an established watch. The request for the table is itself a
// row, so the age is measured from the newest arrival, and only the server's clock is needed.
//
// A table that might leave out requests is an error. Older servers list only those that wait,
// or give exempt requests a row with no time.
func oldestRequest(table io.Reader) (time.Duration, error) {
	rows := bufio.NewScanner(table)
	rows.Scan()
	header := cellsOf(rows.Text())
	column := slices.Index(header, "ArriveTime")
	if column < 0 || !slices.Contains(header, "StartTime") {
		return 0, errors.Join(rows.Err(), errors.New("the list of requests lacks the columns ArriveTime and StartTime"))
	}
	var arrivals []time.Time
	for rows.Scan() {
		cells := cellsOf(rows.Text())
		if len(cells) < len(header) {
			return 0, errors.Join(rows.Err(), errors.New("the list of requests has a short row"))
		}
		// The column is counted from the right, as a user's name before it may have commas.
		arrived, err := time.Parse(time.RFC3339Nano, cells[column+len(cells)-len(header)])
		if err != nil {
			return 0, errors.New("the list of requests has a row with no arrival time")
		}
		arrivals = append(arrivals, arrived)
	}
	if rows.Err() != nil {
		return 0, rows.Err()
	}
	if len(arrivals) == 0 {
		return 0, errors.New("the list of requests lacks the request for it")
	}
	return slices.MaxFunc(arrivals, time.Time.Compare).Sub(slices.MinFunc(arrivals, time.Time.Compare)), nil
}

func cellsOf(row string) []string {
	cells := strings.Split(strings.TrimRight(row, ", "), ",")
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	return cells
}
