package applog

// perftest prints a line in each function that a failure returns through. Alone, such a line is
// the best that the log has. Just after a fault it is an echo, and tells of no second fault.

// maxEchoGap is how many lines after a fault, or after its last echo, an echo can come.
const maxEchoGap = 3

var echoWords = []string{
	"Failed to create MR", "Failed to create QP.", "Couldn't create IB resources", "Couldn't create rdma ",
	"Unable to create the resources needed", "Unable to create RDMA_CM resources", "Unable to create the rdma_resources",
	"Unable to perform rdma_", "Unable to Connect the HCA", "Couldn't get context for the device",
	"Failed to initialize RDMA contexts", "Failed to handle RDMA CM event", "Failed to connect RDMA CM events",
	"Failed to complete run_iter",
}
