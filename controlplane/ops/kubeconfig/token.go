package kubeconfig

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"github.com/apivip/apivip/controlplane/host/safefile"
)

// tokenOwner asks the apiserver whose token the file has, because a token does not name its user.
// An apiserver before 1.28 cannot answer, and the file then has no known owner.
func (f *file) tokenOwner(ctx context.Context) owner {
	if user := f.user(); user.Token == "" && user.TokenFile == "" {
		return anyone
	}
	client, _, err := f.client(asItsUser)
	if err != nil {
		return anyone
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, f.Server+"/apis/authentication.k8s.io/v1/selfsubjectreviews",
		strings.NewReader(`{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}`))
	if err != nil {
		return anyone
	}
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	response, err := client.Do(request)
	if err != nil {
		return anyone
	}
	defer response.Body.Close()
	var review struct {
		Status struct {
			UserInfo struct {
				Username string
				Groups   []string
			}
		}
	}
	_ = json.NewDecoder(io.LimitReader(response.Body, safefile.MaxSize)).Decode(&review) // a refusal names nobody
	return ownerByUser(review.Status.UserInfo.Username, review.Status.UserInfo.Groups)
}
