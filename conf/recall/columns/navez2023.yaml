video: Stimuli_Name
participant: Participant
response: BlackScreen_Duration
unit: ms
group: Movie_Segment
duration: Duration_Segment
condition: Eventfulness
covariates: []
