/* Says what a camera sees. Frames of 640 x 480 BGR come in, and 24 kHz float samples go out:
 *
 *   cc camera_to_speaker.c $(pkg-config --cflags --libs qwren) -o camera_to_speaker
 *   ffmpeg -i /dev/video0 -vf fps=0.1 -s 640x480 -pix_fmt bgr24 -f rawvideo - |
 *     ./camera_to_speaker qwen2.5-vl-3b qwen3-tts-0.6b "What do you see? Be brief." | aplay -r 24000 -f FLOAT_LE
 */
#include <qwren.h>
#include <stdio.h>
#include <stdlib.h>

enum { width = 640, height = 480 };

static void check(qwren_status status) {
  if (status == QWREN_OK) return;
  fprintf(stderr, "%s\n", qwren_error());
  if (status != QWREN_INCOMPLETE) exit((int)status);
}

static int play(void* speaker, const float* samples, size_t count) {
  return fwrite(samples, sizeof *samples, count, speaker) != count || fflush(speaker) != 0;
}

int main(int argc, char** argv) {
  if (argc != 4) {
    fprintf(stderr, "usage: %s IMAGE_MODEL SPEECH_MODEL QUESTION\n", argv[0]);
    return 2;
  }
  qwren_runtime* runtime;
  qwren_model *eyes, *voice;
  check(qwren_runtime_new(0, &runtime));
  check(qwren_load(runtime, argv[1], NULL, &eyes));
  check(qwren_load(runtime, argv[2], NULL, &voice));

  static uint8_t frame[height][width][3];
  const qwren_image image = {QWREN_BGR, frame[0][0], sizeof frame, width, height, sizeof frame[0]};
  const qwren_callbacks to_speaker = {NULL, play, stdout};
  while (fread(frame, sizeof frame, 1, stdin) == 1) {
    qwren_request *question, *speech;
    check(qwren_ask(eyes, &image, 1, argv[3], "{\"max_tokens\": 64}", &question));
    check(qwren_wait(question, NULL, -1));
    fprintf(stderr, "%s\n", qwren_text(question));
    check(qwren_speak(voice, qwren_text(question), NULL, NULL, &speech));
    check(qwren_wait(speech, &to_speaker, -1));
    qwren_request_free(question);
    qwren_request_free(speech);
  }
  qwren_runtime_free(runtime);
  return 0;
}
