/* Stands in for the real header: just enough to ask the real library for its release. */
#define ORT_API_VERSION 18

typedef struct {
  const void *(*GetApi)(unsigned version);
  const char *(*GetVersionString)(void);
} OrtApiBase;

const OrtApiBase *OrtGetApiBase(void);
